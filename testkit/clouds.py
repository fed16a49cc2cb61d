"""One interface to the test servers of S3, GCS and Azure, through each cloud's own client."""

import json
import os
import urllib.request
import uuid
from urllib.parse import quote

from testkit import servers


class S3:
    fixture_name = "minio"
    endpoint_variable = "AWS_ENDPOINT_URL"
    create_bucket = staticmethod(servers.create_bucket)

    def get_content_type(self, uri):
        return servers.get_s3_filesystem().info(uri)["ContentType"]

    def make_public(self, bucket_uri):
        name = bucket_uri.removeprefix("s3://")
        statement = {
            "Effect": "Allow",
            "Principal": {"AWS": ["*"]},
            "Action": ["s3:GetObject", "s3:ListBucket"],
            "Resource": [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"],
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        servers.get_s3_filesystem().call_s3("put_bucket_policy", Bucket=name, Policy=policy)


class Gcs:
    fixture_name = "gcs_emulator"
    endpoint_variable = "STORAGE_EMULATOR_HOST"

    def create_bucket(self):
        name = f"b{uuid.uuid4().hex}"
        self._call_api("b", json.dumps({"name": name}).encode())
        return f"gs://{name}"

    def get_content_type(self, uri):
        bucket, key = uri.removeprefix("gs://").split("/", 1)
        return self._call_api(f"b/{bucket}/o/{quote(key, safe='')}")["contentType"]

    def _call_api(self, path, body=None):
        url = f"{os.environ[self.endpoint_variable]}/storage/v1/{path}"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        with urllib.request.urlopen(request) as response:
            return json.load(response)


class Azure:
    fixture_name = "azurite"
    endpoint_variable = "AZURE_STORAGE_ENDPOINT"

    def create_bucket(self):
        uri = f"az://b{uuid.uuid4().hex}"
        self.get_container(uri).create_container()
        return uri

    def get_content_type(self, uri):
        blob = self.get_container(uri).get_blob_client(uri.split("/", 3)[3])
        return blob.get_blob_properties().content_settings.content_type

    def make_public(self, bucket_uri):
        self.get_container(bucket_uri).set_container_access_policy({}, public_access="container")

    def get_container(self, uri):
        from azure.storage.blob import ContainerClient

        credential = {
            "account_name": servers.AZURE_ACCOUNT,
            "account_key": servers.AZURE_ACCOUNT_KEY,
        }
        return ContainerClient(os.environ[self.endpoint_variable], uri.split("/")[2], credential)

    def create_sas_token(self, bucket_uri, expiry):
        """Return a token that permits reading and listing until the datetime `expiry`."""
        from azure.storage.blob import generate_container_sas

        return generate_container_sas(
            servers.AZURE_ACCOUNT,
            bucket_uri.removeprefix("az://"),
            servers.AZURE_ACCOUNT_KEY,
            permission="rl",
            expiry=expiry,
        )


CLOUDS = {"s3": S3(), "gs": Gcs(), "az": Azure()}


def start_cloud(request, scheme):
    """Return the cloud of `scheme`, with its server running. `request` is pytest's fixture."""
    request.getfixturevalue(CLOUDS[scheme].fixture_name)
    return CLOUDS[scheme]
