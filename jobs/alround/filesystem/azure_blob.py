"""The backend for az://container/path URIs, in the storage account that the environment names."""

import logging
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from alround.errors import InputError, NotFoundError, StorageError
from alround.filesystem import buckets
from alround.filesystem.object_store import (
    CLIENT_LOCK,
    MAX_POOLED_CONNECTIONS,
    ListedObject,
    ObjectStoreBackend,
)
from alround.filesystem.retry import TRANSIENT_STATUSES

if TYPE_CHECKING:
    from azure.storage.blob import BlobClient, BlobProperties, BlobServiceClient, ContainerClient

# The service's limit. One request is atomic, whereas concurrent writers share a blob's blocks.
MAX_SINGLE_PUT_BYTES = 5000 << 20
# The last two are the responses to a name that no container can have.
MISSING_CONTAINER_CODES = ("ContainerNotFound", "InvalidResourceName", "OutOfRangeInput")


class _Settings(NamedTuple):
    """Each field is the variable `AZURE_STORAGE_<FIELD>`, or empty."""

    connection_string: str
    account_name: str
    account_key: str
    sas_token: str
    endpoint: str


class AzureBlobBackend(ObjectStoreBackend):
    def stat_file(self, uri: str) -> tuple[int, str] | None:
        if not buckets.split_uri(uri)[1]:
            return None
        properties = _get_blob(uri).get_blob_properties()
        return None if _is_directory(properties) else (properties.size, properties.etag.strip('"'))

    def read_file(self, uri: str, start: int | None, end: int | None) -> bytes:
        if end is None:
            return _get_blob(uri).download_blob(start).readall()
        return _get_blob(uri).download_blob(start or 0, end - (start or 0)).readall()

    def write_file(self, uri: str, content: bytes, *, overwrite: bool) -> None:
        from azure.storage.blob import ContentSettings

        settings = ContentSettings(content_type=buckets.get_content_type(uri))
        _get_blob(uri).upload_blob(content, overwrite=overwrite, content_settings=settings)

    def upload_file(self, uri: str, path: Path) -> None:
        from azure.storage.blob import ContentSettings

        settings = ContentSettings(content_type=buckets.get_content_type(uri))
        with path.open("rb") as file:
            _get_blob(uri).upload_blob(file, overwrite=True, content_settings=settings)

    def delete_file(self, uri: str) -> None:
        _get_blob(uri).delete_blob()

    def iter_objects(
        self, uri: str, prefix: str, *, recursive: bool, page_size: int | None = None
    ) -> Iterator[ListedObject]:
        from azure.core.exceptions import HttpResponseError
        from azure.storage.blob import BlobProperties

        container = _get_container(uri)
        list_blobs = container.list_blobs if recursive else container.walk_blobs
        try:
            for blob in list_blobs(prefix or None, ["metadata"], results_per_page=page_size):
                if not isinstance(blob, BlobProperties):
                    yield ListedObject(blob.name)
                elif not _is_directory(blob):
                    yield ListedObject(blob.name, blob.size, blob.etag.strip('"'))
        except HttpResponseError as error:
            if _get_error_code(error) in MISSING_CONTAINER_CODES:
                raise buckets.build_missing_bucket_error(uri, "container") from None
            raise

    def is_transient(self, error: Exception) -> bool:
        from azure.core import exceptions

        transient_types = (
            exceptions.IncompleteReadError,
            exceptions.ServiceRequestError,
            exceptions.ServiceResponseError,
        )
        if type(error) is exceptions.HttpResponseError and error.status_code is None:
            return True  # the connection broke in the response's body
        status = getattr(error, "status_code", None)
        return status in TRANSIENT_STATUSES or isinstance(error, transient_types)

    def translate_error(self, error: Exception, uri: str) -> StorageError:
        from azure.core.exceptions import ClientAuthenticationError

        code = _get_error_code(error)
        status = getattr(error, "status_code", None)
        if code in MISSING_CONTAINER_CODES:
            return buckets.build_missing_bucket_error(uri, "container")
        if status == 404 and code != "ResourceNotFound":  # which hides a private container
            return NotFoundError(f"{uri}: no such file")
        # A message may quote the signed string, or a URL whose query has the SAS token.
        reason = code or re.sub(r"\?\S+", "", str(error).strip().partition("\n")[0])
        is_denied = status in (401, 403, 404) or code == "PublicAccessNotPermitted"
        if is_denied or isinstance(error, ClientAuthenticationError):
            return buckets.build_denied_error(
                uri, reason, is_anonymous=False, supports_requester_pays=False
            )
        return StorageError(f"{uri}: {reason}")


def _get_error_code(error: Exception) -> str:
    code = getattr(error, "error_code", None) or ""
    return str(getattr(code, "value", code))


def _is_directory(blob: "BlobProperties") -> bool:
    """An account with a hierarchical namespace (ADLS Gen2) has an empty blob for each directory."""
    metadata = {key.lower(): value for key, value in (blob.metadata or {}).items()}
    return metadata.get("hdi_isfolder") == "true"


def _get_blob(uri: str) -> "BlobClient":
    return _get_container(uri).get_blob_client(buckets.split_uri(uri)[1])


def _get_container(uri: str) -> "ContainerClient":
    names = (f"AZURE_STORAGE_{field.upper()}" for field in _Settings._fields)
    settings = _Settings._make(os.environ.get(name, "").strip() for name in names)
    if not (settings.connection_string or settings.account_name):
        raise InputError(
            f"{buckets.get_bucket_uri(uri)}: no storage account is set. "
            "Set AZURE_STORAGE_ACCOUNT_NAME or AZURE_STORAGE_CONNECTION_STRING."
        )
    with CLIENT_LOCK:
        service = _create_service(settings, buckets.is_public(uri))
    return service.get_container_client(buckets.split_uri(uri)[0])


@cache
def _create_service(settings: _Settings, is_anonymous: bool) -> "BlobServiceClient":
    from azure.storage.blob import BlobServiceClient
    from requests import Session
    from requests.adapters import HTTPAdapter

    logging.getLogger("azure").setLevel(logging.ERROR)  # it also raises what it warns of
    session = Session()
    session.mount("https://", HTTPAdapter(pool_maxsize=MAX_POOLED_CONNECTIONS))
    options: dict[str, Any] = {
        "session": session,
        "retry_total": 0,
        "max_single_put_size": MAX_SINGLE_PUT_BYTES,
    }
    if settings.connection_string:
        service = BlobServiceClient.from_connection_string(settings.connection_string, **options)
        url_without_token = service.url.partition("?")[0]
        return BlobServiceClient(url_without_token, **options) if is_anonymous else service
    url = settings.endpoint or f"https://{settings.account_name}.blob.core.windows.net"
    return BlobServiceClient(url, None if is_anonymous else _create_credential(settings), **options)


def _create_credential(settings: _Settings) -> Any:
    if settings.account_key:
        return {"account_name": settings.account_name, "account_key": settings.account_key}
    if settings.sas_token:
        return settings.sas_token
    from azure.identity import DefaultAzureCredential

    return DefaultAzureCredential()
