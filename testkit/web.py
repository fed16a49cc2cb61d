"""A web server on loopback, for files and for a STAC API."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, dict(self.headers)))
        if url.path not in self.server.routes:
            return self.send_file(self.server.directory / unquote(url.path).lstrip("/"))
        parameters = dict(parse_qsl(url.query)) | json.loads(body or "{}")
        result = self.server.routes[url.path](parameters)
        if isinstance(result, int):
            return self.send_reply(result, b"")
        if isinstance(result, str):
            return self.send_reply(302, b"", {"Location": result})
        return self.send_reply(200, json.dumps(result).encode())

    do_POST = do_HEAD = do_GET

    def send_file(self, path):
        if not path.is_file():
            return self.send_reply(404, b"")
        content = path.read_bytes()
        headers = {"ETag": str(path.stat().st_mtime_ns)}
        if byte_range := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            first = int(byte_range[1])
            last = min(int(byte_range[2]), len(content) - 1)
            headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
            return self.send_reply(206, content[first : last + 1], headers)
        return self.send_reply(200, content, headers)

    def send_reply(self, status, content, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serve_directory(directory):
    """Yield a server for the files in `directory`, at `server.url`.

    `server.routes` maps a path to a function from request parameters to JSON, a status code
    or a URL to redirect to. `server.requests` records the path and headers of each request.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        server.directory = directory
        server.routes = {}
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def make_stac_item(name, assets=None, east=0, **properties):
    """Return a STAC item for a 120 x 100 scene, offset to the east by `east` kilometres."""
    projection = {
        "proj:epsg": 32611,
        "proj:shape": [100, 120],
        "proj:transform": [0.5, 0, 500_000 + 1000 * east, 0, -0.5, 3_800_000],
    }
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": name,
        "geometry": None,
        "links": [{"rel": "self", "href": "/somewhere/else.json"}],
        "properties": {"datetime": "2020-06-01T10:00:00Z", **projection, **properties},
        "assets": assets or {"image": {"href": f"./{name}.tif"}},
    }


def write_items(path, *items):
    """Write an ItemCollection, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    return path
