"""KubeRay 1.7's validation of a RayJob, and the pods that it creates for one."""

import copy
import re

import yaml

ROLE_BY_GROUP = {
    "headgroup": "head",
    "workers": "worker",
    "fallback-workers": "fallback-worker",
    "cpu-workers": "cpu-worker",
}


def find_validation_errors(job):
    """Return the checks of KubeRay and Kueue that `job` fails. The CRD enforces few of them."""
    spec = job["spec"]
    cluster = spec.get("rayClusterSpec")
    selector = spec.get("clusterSelector")
    shuts_down = spec.get("shutdownAfterJobFinishes")
    is_suspended = spec.get("suspend")
    is_queued = "kueue.x-k8s.io/queue-name" in job["metadata"]["labels"]
    backoff_limit = spec.get("backoffLimit", 0)
    ttl_seconds = spec.get("ttlSecondsAfterFinished", 0)
    deadlines = [spec.get("activeDeadlineSeconds", 1), spec.get("preRunningDeadlineSeconds", 1)]
    failed_checks = {
        "name": not re.fullmatch(r"[a-z]([-a-z0-9]{0,45}[a-z0-9])?", job["metadata"]["name"]),
        "exactly one cluster": bool(cluster) == bool(selector),
        "submission mode": spec.get("submissionMode", "K8sJobMode") != "K8sJobMode",
        "shutdown required": not shuts_down and (is_suspended or ttl_seconds or is_queued),
        "negative value": min(backoff_limit, ttl_seconds) < 0,
        "deadline": min(deadlines) <= 0,
        "runtime environment": not isinstance(yaml.safe_load(spec["runtimeEnvYAML"]), dict),
        "cluster selector": selector
        and (not selector.get("ray.io/cluster") or is_suspended or backoff_limit),
        "deletion strategy": shuts_down and "deletionStrategy" in spec,
        "queued and autoscaling": is_queued and cluster and cluster.get("enableInTreeAutoscaling"),
    }
    groups = [cluster["headGroupSpec"], *cluster.get("workerGroupSpecs", [])] if cluster else []
    for group in groups:
        name = group.get("groupName", "head")
        parameters = group.get("rayStartParams", {})
        has_valid_replicas = 0 <= group.get("minReplicas", 0) <= group.get("maxReplicas", 0)
        failed_checks |= {
            f"{name} containers": not group["template"]["spec"]["containers"],
            f"{name} replicas": not has_valid_replicas,
            f"{name} parameters": "labels" in parameters or ("resources" in group and parameters),
        }
    return [check for check, has_failed in failed_checks.items() if has_failed]


def build_job_pods(job):
    """Return one pod manifest of `job` for each role."""
    pods = {"submitter": {"kind": "Pod", **copy.deepcopy(job["spec"]["submitterPodTemplate"])}}
    if cluster_spec := job["spec"].get("rayClusterSpec"):
        for group in [cluster_spec["headGroupSpec"], *cluster_spec.get("workerGroupSpecs", [])]:
            pod = build_ray_pod(cluster_spec, group)
            pods[get_role(pod)] = pod
    for role, pod in pods.items():
        pod["apiVersion"] = "v1"
        pod["metadata"]["namespace"] = job["metadata"]["namespace"]
        pod["metadata"]["name"] = f"{job['metadata']['name']}-{role}"
    return pods


def build_ray_pod(cluster_spec, group):
    """Return an unnamed pod of `group`, with the labels and containers that KubeRay adds."""
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {}, **copy.deepcopy(group["template"])}
    is_worker = "groupName" in group
    pod["metadata"]["labels"] = {
        **pod["metadata"].get("labels", {}),
        **group.get("labels", {}),
        "ray.io/node-type": "worker" if is_worker else "head",
        "ray.io/group": group.get("groupName", "headgroup"),
    }
    ray_container = pod["spec"]["containers"][0]
    image = ray_container["image"]
    if is_worker:
        context = ray_container.get("securityContext")
        pod["spec"]["initContainers"] = [
            {"name": "wait-gcs-ready", "image": image, "securityContext": context}
        ]
    elif cluster_spec.get("enableInTreeAutoscaling"):
        context = cluster_spec.get("autoscalerOptions", {}).get("securityContext")
        pod["spec"]["containers"].append(
            {"name": "autoscaler", "image": image, "securityContext": context}
        )
    return pod


def get_role(pod):
    """Return a value of `ROLE_BY_GROUP`, `submitter`, or `other` for a pod that is not Ray's."""
    if group_name := pod["metadata"]["labels"].get("ray.io/group"):
        return ROLE_BY_GROUP[group_name]
    return "submitter" if pod["spec"]["containers"][0]["name"] == "ray-job-submitter" else "other"
