"""Leader election on a Lease.

The official client's elector sends requests without a timeout, and cannot release the Lease.
"""

import time
from datetime import UTC, datetime

from alround_operator.runtime.client import KubernetesClient, KubernetesObject, ResourceKind

LEASE_KIND = ResourceKind("coordination.k8s.io/v1", "Lease")
LEASE_NAME = "alround-operator"


class LeaderElector:
    def __init__(
        self, client: KubernetesClient, namespace: str, identity: str, lease_seconds: int
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._identity = identity
        self._lease_seconds = lease_seconds
        self._leadership_deadline = 0.0
        self._next_attempt_time = 0.0
        self._observed_version = ""
        self._observed_change_time = 0.0

    @property
    def is_leader(self) -> bool:
        return time.monotonic() < self._leadership_deadline

    def renew_or_acquire(self) -> None:
        """Renew the Lease, or acquire it if available. Rate-limited, so call it frequently."""
        now = time.monotonic()
        if now < self._next_attempt_time:
            return
        self._next_attempt_time = now + self._lease_seconds / 5
        is_holder = self._try_claim_lease(now)
        # The leader stops well before a standby can acquire the Lease.
        self._leadership_deadline = now + self._lease_seconds * 2 / 3 if is_holder else 0

    def release_lease(self) -> None:
        """Release the Lease if this replica holds it, so that a standby need not wait."""
        lease = self._client.get_object(LEASE_KIND, self._namespace, LEASE_NAME)
        if lease and lease["spec"].get("holderIdentity") == self._identity:
            self._client.patch_object(LEASE_KIND, lease, {"spec": {"holderIdentity": None}})

    def _try_claim_lease(self, now: float) -> bool:
        lease = self._client.get_object(LEASE_KIND, self._namespace, LEASE_NAME)
        if lease is None:
            manifest = {
                "apiVersion": LEASE_KIND.api_version,
                "kind": LEASE_KIND.name,
                "metadata": {"namespace": self._namespace, "name": LEASE_NAME},
                "spec": self._build_lease_spec(),
            }
            return self._client.create_object(manifest) is not None
        if not self._is_available(lease, now):
            return False
        self._client.patch_object(LEASE_KIND, lease, {"spec": self._build_lease_spec()})
        return True

    def _is_available(self, lease: KubernetesObject, now: float) -> bool:
        # Expiry is measured on the local clock, because the holder's clock may be skewed.
        resource_version = lease["metadata"]["resourceVersion"]
        if resource_version != self._observed_version:
            self._observed_version = resource_version
            self._observed_change_time = now
        holder = lease["spec"].get("holderIdentity")
        duration_seconds = lease["spec"].get("leaseDurationSeconds", self._lease_seconds)
        is_expired = now - self._observed_change_time > duration_seconds
        return not holder or holder == self._identity or is_expired

    def _build_lease_spec(self) -> KubernetesObject:
        return {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._lease_seconds,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
