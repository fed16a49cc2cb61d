"""The operator's settings. All are optional, and the chart sets them in one JSON variable."""

import os
from typing import Any

from alround_specs.compute import Compute
from alround_specs.fields import StrictModel

SETTINGS_VARIABLE = "ALROUND_SETTINGS"


class Settings(StrictModel):
    namespaces: list[str] = []  # noqa: RUF012
    """The namespaces to watch. By default, all."""
    defaults: Compute = Compute()
    """Default values for the fields of a round's `spec.compute`."""
    ray_version: str = "2.61.0"
    """The Ray version in the jobs image, from which KubeRay chooses its probes."""
    network_policy: dict[str, Any] | None = None
    """The spec of a NetworkPolicy to create for each round."""
    lease_namespace: str = "default"
    """The namespace of the leader election Lease."""
    lease_seconds: int = 15
    """The time without a renewal after which a standby acquires the Lease."""
    resync_seconds: int = 60
    """The interval at which every object is reconciled, regardless of watch events."""
    host: str = "127.0.0.1"
    """The bind address of the health and metrics server."""
    port: int = 0
    """The port of the health and metrics server. 0 selects a free port, which is logged."""

    @classmethod
    def from_environment(cls) -> "Settings":
        return cls.model_validate_json(os.environ.get(SETTINGS_VARIABLE, "{}"))

    def apply_defaults(self, compute: Compute) -> Compute:
        """Return `compute` with its unset fields taken from `defaults`, without a deep merge."""
        overrides = {field: getattr(compute, field) for field in compute.model_fields_set}
        return self.defaults.model_copy(update=overrides)
