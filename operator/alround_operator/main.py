"""The `alround-operator` command: process set-up, and the list of controllers."""

import argparse
import logging
import os
import signal
import socket
import sys
from contextlib import suppress

from kubernetes import config
from kubernetes.client import ApiClient
from prometheus_client import REGISTRY
from pydantic import ValidationError

from alround_operator.controllers.campaign.controller import CampaignController
from alround_operator.controllers.round.controller import RoundController
from alround_operator.metrics import StatusCollector
from alround_operator.runtime import telemetry
from alround_operator.runtime.client import REQUEST_ERRORS, KubernetesClient
from alround_operator.runtime.controller import Controller
from alround_operator.runtime.leader_election import LeaderElector
from alround_operator.runtime.manager import Manager
from alround_operator.settings import SETTINGS_VARIABLE, Settings
from alround_specs.loading import format_validation_error

logger = logging.getLogger(__name__)


def main() -> None:
    argparse.ArgumentParser(
        description="Runs ALRounds and ALCampaigns on KubeRay, in a pod or from a kubeconfig.",
        epilog=f"Optional settings are JSON in {SETTINGS_VARIABLE}, which the Helm chart sets.",
    ).parse_args()
    telemetry.configure_logging()
    try:
        settings = Settings.from_environment()
        client = _create_client()
    except ValidationError as error:
        logger.error(format_validation_error(error, Settings, SETTINGS_VARIABLE))
        sys.exit(2)
    except config.ConfigException as error:
        logger.error("no Kubernetes configuration: set KUBECONFIG, or run in a pod. %s", error)
        sys.exit(2)

    # In a pod the identity survives a crash, so a restarted operator renews its Lease immediately.
    identity = f"{socket.gethostname()}-{os.getpid()}"
    elector = LeaderElector(client, settings.lease_namespace, identity, settings.lease_seconds)
    rounds, campaigns = RoundController(client, settings), CampaignController(client)
    controllers: list[Controller] = [rounds, campaigns]
    REGISTRY.register(
        StatusCollector(rounds.statuses, campaigns.statuses, lambda: elector.is_leader)
    )
    manager = Manager(controllers, client, elector, settings.namespaces, settings.resync_seconds)

    health_checks = {"/healthz": manager.is_alive, "/readyz": manager.is_ready}
    port = telemetry.start_http_server(settings.host, settings.port, health_checks)
    logger.info("serving health and metrics on %s:%d", settings.host, port)
    for stop_signal in signal.SIGTERM, signal.SIGINT:
        signal.signal(stop_signal, lambda *_: manager.request_stop())
    manager.run_controllers()
    with suppress(*REQUEST_ERRORS):
        elector.release_lease()


def _create_client() -> KubernetesClient:
    if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
        config.load_incluster_config()
    else:
        config.load_kube_config()
    return KubernetesClient(ApiClient())
