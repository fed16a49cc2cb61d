"""An HTTP proxy for a storage server that records requests, and injects latency and faults."""

import http.client
import socket
import struct
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

ERROR_RESPONSES = {
    "503": (503, "ServiceUnavailable"),
    "full": (507, "XMinioStorageFull"),
    "conflict": (409, "ConditionalRequestConflict"),
    "forbidden": (403, "AccessDenied"),
    "denied": (403, "InvalidAccessKeyId"),
}


class ProxyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = self.command, unquote(self.path)
        self.server.requests.append(request)
        self.server.last_headers = self.headers
        time.sleep(self.server.delay_seconds)
        fault = self.server.fault(*request)
        if fault in ERROR_RESPONSES:
            status, code = ERROR_RESPONSES[fault]
            content = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
            return self.send_reply(status, [("Content-Length", len(content))], content)
        if fault == "reset":
            return self.reset_connection()
        with closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            content = response.read()
        if fault == "cut":  # the server has applied the request, but the client gets an error
            if self.command == "GET":
                self.send_reply(
                    response.status, response.getheaders(), content[: len(content) // 2]
                )
            return self.reset_connection()
        headers = [header for header in response.getheaders() if header[0] != "Transfer-Encoding"]
        if response.chunked:
            headers.append(("Content-Length", len(content)))
        return self.send_reply(response.status, headers, content)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def send_reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def reset_connection(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    """Calls `fault(method, path)` for each request.

    It may block, and returns None, "reset", "cut" or a key of `ERROR_RESPONSES`.
    """

    request_queue_size = 128

    def __init__(self, endpoint, delay_seconds):
        super().__init__(("127.0.0.1", 0), ProxyHandler)
        self.upstream = endpoint.removeprefix("http://")
        self.delay_seconds = delay_seconds
        self.requests = []
        self.last_headers = None
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.clear_fault()

    def clear_fault(self):
        """Stop injecting faults."""
        self.fault = lambda method, path: None


@contextmanager
def run_proxy(endpoint, delay_seconds=0):
    """Yield a `Proxy` for `endpoint` that delays every request by `delay_seconds`."""
    with Proxy(endpoint, delay_seconds) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
