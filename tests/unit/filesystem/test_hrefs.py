import pytest

from alround.filesystem.hrefs import resolve_href

LOCAL_ITEM = "/archive/stac/item.json"
S3_ITEM = "s3://bucket/stac/item.json"
GCS_ITEM = "gs://bucket/stac/item.json"
WEB_ITEM = "https://host.invalid/stac/item.json"


@pytest.mark.parametrize(
    ("document_uri", "href", "expected"),
    [
        (LOCAL_ITEM, "../a.tif", "/archive/a.tif"),
        (LOCAL_ITEM, "file:///my%20data/a.tif", "/my data/a.tif"),
        (LOCAL_ITEM, "s3://other/a.tif", "s3://other/a.tif"),
        (S3_ITEM, "images\\a.tif", "s3://bucket/stac/images/a.tif"),
        (GCS_ITEM, "../a.tif", "gs://bucket/a.tif"),
        (GCS_ITEM, "az://container/a.tif", "az://container/a.tif"),
        (WEB_ITEM, "/a.tif", "https://host.invalid/a.tif"),
        (WEB_ITEM, "s3://other/a.tif", "s3://other/a.tif"),
    ],
)
def test_resolve_href_returns_absolute_uri(document_uri, href, expected):
    assert resolve_href(document_uri, href) == expected


@pytest.mark.parametrize(
    ("document_uri", "href", "message"),
    [
        (S3_ITEM, "/etc/a.tif", "is a local path"),
        (S3_ITEM, "file:///etc/a.tif", "is a local path"),
        (S3_ITEM, "/vsizip/a.zip/a.tif", "is a local path"),
        (S3_ITEM, "../../../a.tif", "invalid bucket name"),
        (S3_ITEM, "s3://host.invalid#/a.tif", "invalid bucket name"),
        (S3_ITEM, "s3://user@host.invalid/a.tif", "invalid bucket name"),
        (S3_ITEM, "ftp://host/a.tif", "unsupported scheme ftp://"),
        (GCS_ITEM, "/etc/a.tif", "is a local path"),
        (GCS_ITEM, "az://container@host.invalid/a.tif", "invalid bucket name"),
        (GCS_ITEM, "az://container/a.tif?sv=1&sig=secret", "has a signature"),
        (GCS_ITEM, "a.tif?X-Goog-Signature=secret", "has a signature"),
        (WEB_ITEM, "c:/images/a.tif", "unsupported scheme"),
        (LOCAL_ITEM, "/vsizip/a.zip/a.tif", "GDAL virtual path"),
    ],
)
def test_resolve_href_rejects_disallowed_target(document_uri, href, message):
    with pytest.raises(ValueError, match=message):
        resolve_href(document_uri, href)
