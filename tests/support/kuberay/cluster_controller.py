"""A fake of KubeRay's RayCluster controller, and of the autoscaler in the head pod."""

from alround_operator.controllers.round.resource import (
    CLUSTER_LABEL,
    POD_KIND,
    RAY_CLUSTER_KIND,
    SERVICE_ACCOUNT_KIND,
)
from alround_operator.runtime.client import ApiError
from tests.support.ray_jobs import build_ray_pod, get_role


class RayClusterController:
    def __init__(self, store, kubelet, job_records):
        self._store = store
        self._kubelet = kubelet
        self._job_records = job_records

    def reconcile(self, cluster):
        spec = cluster["spec"]
        if spec.get("enableInTreeAutoscaling"):
            account_name = spec["headGroupSpec"]["template"]["spec"].get("serviceAccountName")
            if account_name and not self._store.get_object(SERVICE_ACCOUNT_KIND, account_name):
                return  # with no pod and no condition
            cluster = self._scale_workers(cluster)
        pods = [
            pod
            for pod in self._store.list_objects(POD_KIND)
            if pod["metadata"]["labels"].get(CLUSTER_LABEL) == cluster["metadata"]["name"]
        ]
        groups = [spec["headGroupSpec"], *cluster["spec"].get("workerGroupSpecs", [])]
        conditions = []
        try:
            for group in groups:
                self._create_missing_pods(cluster, group, pods)
        except ApiError as error:
            if error.status != 403:
                raise
            conditions = cluster.get("status", {}).get("conditions") or [
                self._store.build_condition("ReplicaFailure", "True", "FailedCreatePod", str(error))
            ]
        running_count = sum(pod["status"].get("phase") == "Running" for pod in pods)
        is_ready = running_count >= sum(group.get("replicas", 1) for group in groups)
        state = "ready" if is_ready else None
        self._store.update_status(RAY_CLUSTER_KIND, cluster, state=state, conditions=conditions)

    def _scale_workers(self, cluster):
        """Raise the replicas of `workers` to the head's demand, and return the cluster."""
        head = self._kubelet.get_head(cluster["metadata"]["name"])
        groups = cluster["spec"].get("workerGroupSpecs", [])
        for group in groups:
            if (
                head
                and group["groupName"] == "workers"
                and group["replicas"] < group["maxReplicas"]
            ):
                replicas = min(head.count_requested_workers(), group["maxReplicas"])
                if replicas > group["replicas"]:
                    group["replicas"] = replicas
                    changes = {"spec": {"workerGroupSpecs": groups}}
                    return self._store.client.patch_object(RAY_CLUSTER_KIND, cluster, changes)
        return cluster

    def _create_missing_pods(self, cluster, group, pods):
        cluster_name = cluster["metadata"]["name"]
        manifest = build_ray_pod(cluster["spec"], group)
        role = get_role(manifest)
        manifest["metadata"]["generateName"] = f"{cluster_name}-{role}-"
        manifest["metadata"]["labels"][CLUSTER_LABEL] = cluster_name
        if cluster["spec"].get("authOptions") == {"mode": "token"}:
            manifest["spec"]["containers"][0].setdefault("env", []).extend(
                [
                    {"name": "RAY_AUTH_MODE", "value": "token"},
                    {"name": "RAY_AUTH_TOKEN", "value": cluster["metadata"]["uid"]},
                ]
            )
        for _ in range(group.get("replicas", 1) - [*map(get_role, pods)].count(role)):
            self._store.create_child(RAY_CLUSTER_KIND, cluster, POD_KIND, manifest)
            for owner in cluster["metadata"].get("ownerReferences", []):
                if record := self._job_records.get(owner["uid"]):
                    record.started_roles.append(role)
