"""What is specific to buckets: errors, retries, public and requester-pays access, and the probe."""

import os
from urllib.parse import urlsplit

import pytest

from alround.errors import BucketNotFoundError, InputError, NotFoundError, StorageError
from alround.filesystem.buckets import PUBLIC_VARIABLE, REQUESTER_PAYS_VARIABLE
from alround.filesystem.location import Location
from alround.filesystem.schemes import REMOTE_BACKENDS
from testkit import servers
from testkit.clouds import CLOUDS, start_cloud
from testkit.proxy import run_proxy

SECRET_VARIABLES = {"s3": "AWS_SECRET_ACCESS_KEY", "az": "AZURE_STORAGE_ACCOUNT_KEY"}
WRONG_SECRET = "aHVudGVyMg=="


def run_on(*schemes):
    return pytest.mark.parametrize("scheme", schemes, indirect=True)


@pytest.fixture(params=CLOUDS)
def scheme(request):
    start_cloud(request, request.param)
    return request.param


@pytest.fixture
def root(scheme):
    """A bucket with the file `in/a`."""
    location = Location(CLOUDS[scheme].create_bucket())
    (location / "in/a").write(b"0123456789")
    return location


@pytest.fixture
def set_environment(monkeypatch):
    """A function that sets variables, or with None removes them, for the next request."""

    def set_variables(**values):
        for name, value in values.items():
            monkeypatch.delenv(name) if value is None else monkeypatch.setenv(name, value)
        servers.get_s3_filesystem().clear_instance_cache()

    yield set_variables
    servers.get_s3_filesystem().clear_instance_cache()


@pytest.fixture
def proxy(scheme, root, set_environment, monkeypatch):
    """Receives every later request. Only the backend retries, and it does so without delay."""
    variable = CLOUDS[scheme].endpoint_variable
    endpoint = urlsplit(os.environ[variable])
    monkeypatch.setattr(REMOTE_BACKENDS[f"{scheme}://"], "retry_seconds", (0, 0))
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    with run_proxy(endpoint.netloc) as server:
        set_environment(**{variable: server.url + endpoint.path}, AWS_MAX_ATTEMPTS="1")
        yield server


def fail_once(proxy, fault, path_part):
    """Inject `fault` into the first request whose path has `path_part`. Return what is pending."""
    faults = [fault]
    proxy.fault = lambda _, path: faults.pop() if faults and path_part in path else None
    return faults


def test_write_sets_content_type_by_suffix(scheme, root):
    (root / "report.html").write(b"<p>")
    (root / "manifest.json").create(b"{}")
    assert CLOUDS[scheme].get_content_type(f"{root}/report.html").startswith("text/html")
    assert CLOUDS[scheme].get_content_type(f"{root}/manifest.json") == "application/json"


def test_missing_bucket_has_input_error_exit_code(scheme):
    location = Location(f"{scheme}://lables/harbour")
    for request in location.list_files, lambda: (location / "log/0").create(b""):
        with pytest.raises(BucketNotFoundError, match=rf"^{scheme}://lables: \w+ does not exist"):
            request()
    assert location.list_files(depth=1) == []
    assert not location.is_directory()


@pytest.mark.parametrize("fault", ["503", "reset", "cut"])
def test_transient_error_is_retried(root, proxy, fault):
    requests = [
        (lambda: (root / "in/a").read(2, 8), b"234567"),
        (lambda: (root / "in/a").stat()[0], 10),
        (lambda: [file.name for file in root.list_files()], ["in/a"]),
        (lambda: (root / "b").write(b"1"), None),
    ]
    for request, expected in requests:
        pending_faults = fail_once(proxy, fault, "")
        assert request() == expected
        assert not pending_faults


@pytest.mark.parametrize("fault", ["503", "forbidden"])
def test_failed_request_is_not_reported_as_missing_file(root, proxy, fault):
    proxy.fault = lambda *_: fault
    location = root / "in/a"
    for request in location.stat, location.read, lambda: location.list_files(depth=1):
        with pytest.raises(StorageError, match=rf"^{location}: .+\Z") as raised:
            request()
        assert not isinstance(raised.value, NotFoundError)


def test_denied_request_names_settings(scheme, root, proxy):
    proxy.fault = lambda *_: "forbidden"
    with pytest.raises(StorageError, match=f"^{root}/in/a: access denied") as raised:
        (root / "in/a").stat()
    assert (f"{root} is requester-pays" in str(raised.value)) == (scheme != "az")


@run_on("s3")
def test_create_retries_conflict_with_concurrent_write(root, proxy):
    pending_faults = fail_once(proxy, "conflict", "/log/0")
    assert (root / "log/0").create(b"1")
    assert not pending_faults


@run_on("s3", "az")
def test_public_bucket_is_read_without_credentials_if_listed(scheme, root, set_environment):
    secret_variable = SECRET_VARIABLES[scheme]
    secret = os.environ[secret_variable]
    set_environment(**{secret_variable: WRONG_SECRET})
    with pytest.raises(StorageError, match=f"is public, add it to {PUBLIC_VARIABLE}") as raised:
        (root / "in/a").stat()
    assert WRONG_SECRET not in str(raised.value)
    set_environment(**{secret_variable: secret})
    CLOUDS[scheme].make_public(root.uri)
    set_environment(**{PUBLIC_VARIABLE: f"gs://other, {root}/"})
    assert [file.name for file in (root / "in").match_files()[1]] == ["a"]
    assert (root / "in/a").read(0, 2) == b"01"
    with pytest.raises(StorageError, match=f"anonymous, because {PUBLIC_VARIABLE} has {root}"):
        (root / "b").write(b"1")


@run_on("s3")
def test_public_bucket_is_read_when_no_credentials_exist(root, set_environment):
    CLOUDS["s3"].make_public(root.uri)
    set_environment(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)
    assert (root / "in/a").read(0, 2) == b"01"
    with pytest.raises(StorageError, match="anonymous, because no credentials were found"):
        (root / "b").write(b"1")


@run_on("s3", "gs")
@pytest.mark.parametrize("is_listed", [True, False])
def test_payer_is_sent_only_to_listed_bucket(root, proxy, set_environment, is_listed):
    listed_uri = root.uri if is_listed else root.uri[:-1]
    set_environment(**{REQUESTER_PAYS_VARIABLE: listed_uri}, GOOGLE_CLOUD_PROJECT="billed")
    for request in (root / "in/a").stat, (root / "in/a").read, root.list_files:
        request()
        has_header = proxy.last_headers["x-amz-request-payer"] == "requester"
        assert (has_header or "userProject=billed" in proxy.requests[-1][1]) == is_listed


@run_on("gs")
def test_requester_pays_without_project_raises(root, set_environment):
    set_environment(**{REQUESTER_PAYS_VARIABLE: root.uri})
    with pytest.raises(InputError, match="Set GOOGLE_CLOUD_PROJECT"):
        root.list_files()


@run_on("s3")
def test_conditional_writes_are_probed_once_and_leave_no_file(root, proxy):
    for name in "bc":
        assert (root / name).create(b"1")
    assert [method for method, _ in proxy.requests].count("PUT") == 4
    assert len(servers.get_s3_filesystem().find(root.uri)) == 3


def test_create_refuses_store_that_ignores_conditional_writes(tmp_path, set_environment):
    with servers.run_gcs_emulator(tmp_path, "--ignore-preconditions") as environment:
        set_environment(**environment)
        entry = Location(CLOUDS["gs"].create_bucket()) / "log/000000.json"
        for _ in range(2):
            with pytest.raises(InputError, match="ignores conditional writes"):
                entry.create(b"{}")
        assert not entry.is_file()


@run_on("az")
def test_directory_blob_of_hierarchical_namespace_is_not_file(root):
    container = CLOUDS["az"].get_container(root.uri)
    container.upload_blob("in", b"", metadata={"hdi_isfolder": "true"})
    assert not (root / "in").is_file()
    for depth in None, 2:
        assert [file.name for file in root.list_files(depth)] == ["in/a"]


@run_on("az")
def test_azure_account_is_read_from_connection_string(root, set_environment, azurite):
    account = f"AccountName={servers.AZURE_ACCOUNT};AccountKey={servers.AZURE_ACCOUNT_KEY}"
    endpoint = f"BlobEndpoint={azurite['AZURE_STORAGE_ENDPOINT']}"
    set_environment(**dict.fromkeys(azurite))
    with pytest.raises(InputError, match="Set AZURE_STORAGE_ACCOUNT_NAME"):
        root.list_files()
    set_environment(AZURE_STORAGE_CONNECTION_STRING=f"{account};{endpoint}")
    assert (root / "in/a").read(0, 2) == b"01"
