"""Runs Ray nodes on loopback, controlled by JSON lines on standard input.

An object adds a node with those options, and an integer kills the node with that raylet process
id. Each line is answered with `done <cluster address> <raylet process id>`.
"""

import json
import os
import sys
from pathlib import Path

from alround.executor.embedded_ray import LOOPBACK_ENVIRONMENT

# This file stops Ray from querying cloud metadata addresses. The caller provides a private HOME.
Path(os.environ["HOME"], "ray_bootstrap_config.yaml").write_text("{}")
USE_TOKEN_AUTH = os.environ.get("RAY_AUTH_MODE") != "disabled"
os.environ.update(LOOPBACK_ENVIRONMENT)


def get_raylet_pid(node):
    return node.all_processes["raylet"][0].process.pid


def add_node(cluster, options):
    os.environ.update(options.pop("environment", {}))
    node = cluster.add_node(object_store_memory=200 << 20, dashboard_agent_listen_port=0, **options)
    return get_raylet_pid(node)


def kill_node(cluster, raylet_pid):
    (node,) = (node for node in cluster.worker_nodes if get_raylet_pid(node) == raylet_pid)
    cluster.remove_node(node, allow_graceful=False)


def main():
    from ray.cluster_utils import Cluster  # Ray reads the environment at import time

    cluster = Cluster(enable_token_auth=USE_TOKEN_AUTH)
    for line in sys.stdin:
        request = json.loads(line)
        if isinstance(request, int):
            raylet_pid = request
            kill_node(cluster, raylet_pid)
        else:
            raylet_pid = add_node(cluster, request)
        print("done", cluster.address, raylet_pid, flush=True)
    cluster.shutdown()


if __name__ == "__main__":
    main()
