"""Selects Ray nodes by the role that their worker group is reserved for."""

from typing import Any

from alround_specs.launch import ROLE_LABEL


def build_label_selector(*excluded_roles: str) -> dict[str, str]:
    """Return a Ray label selector for the nodes that have no role in `excluded_roles`.

    It also keeps the autoscaler from starting a node with such a role for a queued task or actor.
    """
    return {ROLE_LABEL: f"!in({','.join(excluded_roles)})"}


def list_node_resources(ray: Any, *excluded_roles: str) -> list[dict[str, float]]:
    """Return the total resources of each live node that has no role in `excluded_roles`."""
    return [
        node["Resources"]
        for node in ray.nodes()
        if node["Alive"] and node["Labels"].get(ROLE_LABEL) not in excluded_roles
    ]
