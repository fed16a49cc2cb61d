"""Health endpoints, Prometheus metrics and JSON logs."""

import json
import logging
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import Counter, Gauge, Histogram, MetricsHandler

LEADER = Gauge("alround_leader", "1 if this replica holds the Lease")
RECONCILE_SECONDS = Histogram("alround_reconcile_seconds", "Duration of one reconcile")
ERRORS = Counter("alround_errors_total", "Failed API requests and reconciles")


class JsonFormatter(logging.Formatter):
    """Formats a record as one JSON line, including the items of `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, str] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure_logging() -> None:
    """Write logs to standard error as JSON lines."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.getLogger("urllib3").setLevel(logging.ERROR)


def start_http_server(host: str, port: int, health_checks: dict[str, Callable[[], bool]]) -> int:
    """Serve /metrics and each path in `health_checks` in the background. Return the bound port."""

    class Handler(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path.partition("?")[0] == "/metrics":
                super().do_GET()
                return
            if self.path not in health_checks:
                self.send_response(HTTPStatus.NOT_FOUND)
            elif health_checks[self.path]():
                self.send_response(HTTPStatus.OK)
            else:
                self.send_response(HTTPStatus.SERVICE_UNAVAILABLE)
            self.end_headers()

    server = ThreadingHTTPServer((host, port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port
