"""Runs gcp-storage-emulator on the port in its argument, with the precondition that it lacks.

The emulator ignores `ifGenerationMatch`. It serves one request at a time, so a check before the
upload is atomic. With `--ignore-preconditions`, it runs unmodified.
"""

import sys
from http import HTTPStatus
from http.server import HTTPServer

from gcp_storage_emulator import server
from gcp_storage_emulator.handlers import objects


def insert_conditionally(request, response, storage):
    if request.query.get("ifGenerationMatch") == ["0"]:
        metadata = request.data.get("meta", request.data)  # a multipart or a resumable upload
        if metadata["name"] in storage.objects.get(request.params["bucket_name"], {}):
            response.status = HTTPStatus.PRECONDITION_FAILED
            return response.json({"error": {"code": 412, "message": "Precondition Failed"}})
    return objects.insert(request, response, storage)


if __name__ == "__main__":
    if "--ignore-preconditions" not in sys.argv:
        for _, handler_by_method in server.HANDLERS:
            if handler_by_method.get("POST") is objects.insert:
                handler_by_method["POST"] = insert_conditionally
    HTTPServer.request_queue_size = 128
    server.create_server("127.0.0.1", int(sys.argv[1]), in_memory=True).run()
