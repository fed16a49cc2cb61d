"""Writes the driver's progress to its ALRound's status. The driver's only use of Kubernetes."""

import os
import threading
import time
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, Self

from kubernetes import client, config
from urllib3.exceptions import HTTPError

from alround.reporting.progress import logger
from alround_specs.crd import API_GROUP, API_VERSION
from alround_specs.launch import Launch
from alround_specs.round_resource import ROUND_RESOURCE
from alround_specs.status import Report

REPORT_INTERVAL_SECONDS = 2
REQUEST_TIMEOUT_SECONDS = 10
FINAL_REPORT_TIMEOUT_SECONDS = 60
PERMANENT_ERROR_STATUSES = (401, 403, 404, 422)


class StatusReporter(AbstractContextManager["StatusReporter"]):
    """Call it with `Report` fields. A background thread sends them, and never fails the round."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._latest_report = Report()
        self._sent_report = self._latest_report
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_send_loop, daemon=True)
        self._has_warned = False

    def __call__(self, **fields: Any) -> None:
        self._latest_report = self._latest_report.model_copy(update=fields)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join(FINAL_REPORT_TIMEOUT_SECONDS)

    def _run_send_loop(self) -> None:
        while not self._stop_event.wait(REPORT_INTERVAL_SECONDS):
            self._send_report()
        # The final report stays in the status, so retry it through an API server restart.
        while not self._send_report():
            time.sleep(REPORT_INTERVAL_SECONDS)

    def _send_report(self) -> bool:
        """Send the latest report if it is new. Return False after a transient error."""
        report = self._latest_report
        if report is self._sent_report:
            return True
        # The `test` operation stops a superseded attempt from overwriting the current one's status.
        patch = [{"op": "test", "path": "/status/rayJob", "value": self._launch.ray_job}]
        for field, value in report.model_dump(exclude_none=True).items():
            patch.append({"op": "add", "path": f"/status/{field}", "value": value})
        try:
            self._api.patch_namespaced_custom_object_status(
                API_GROUP,
                API_VERSION,
                self._launch.namespace,
                ROUND_RESOURCE.plural,
                self._launch.name,
                patch,
                _content_type="application/json-patch+json",
                _request_timeout=REQUEST_TIMEOUT_SECONDS,
            )
        except (client.ApiException, config.ConfigException, HTTPError) as error:
            if not self._has_warned:
                reason = getattr(error, "reason", error)
                logger.warning(
                    "cannot update the status of ALRound %s: %s", self._launch.name, reason
                )
                self._has_warned = True
            is_rejection = getattr(error, "status", None) in PERMANENT_ERROR_STATUSES
            return is_rejection or isinstance(error, config.ConfigException)
        self._sent_report = report
        return True

    @cached_property
    def _api(self) -> Any:
        if "KUBECONFIG" in os.environ:
            config.load_kube_config()
        else:
            config.load_incluster_config()
        return client.CustomObjectsApi()
