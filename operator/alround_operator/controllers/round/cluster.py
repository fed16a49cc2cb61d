"""A round's Ray cluster: its spec for KubeRay, and its capacity for the driver."""

from typing import NamedTuple

from alround_operator.controllers.round.pods import (
    CONTAINER_SECURITY_CONTEXT,
    build_cpu_worker_pod,
    build_head_pod,
    build_model_pod,
    build_worker_pod,
)
from alround_operator.controllers.round.resource import (
    CPU_WORKER_GROUP,
    FALLBACK_WORKER_GROUP,
    WORKER_GROUP,
    Round,
)
from alround_operator.runtime.client import KubernetesObject
from alround_specs.compute import Compute, parse_memory
from alround_specs.launch import (
    BYTES_PER_ACTOR,
    MODEL_ROLE,
    ROLE_LABEL,
    TASK_ROLE,
    WORKER_RESOURCE,
    Launch,
)

ALLOCATION_TIMEOUT_VARIABLE = "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S"


class ActorPlan(NamedTuple):
    """The number of model actors at maximum scale, and what each reserves."""

    actor_count: int | None  # None if the driver must read it from the cluster
    gpu_count: int = 0
    cpu_count: int = 1
    memory_bytes: int = 0
    head_actor_count: int = 0  # included in `actor_count`


def build_cluster_spec(round: Round, service_account: str, ray_version: str) -> KubernetesObject:
    """Return the RayJob's `rayClusterSpec`."""
    cpu_worker_pod = build_cpu_worker_pod(round, service_account)
    cpu_workers = _build_group(CPU_WORKER_GROUP, 0, round.max_cpu_worker_count, cpu_worker_pod)
    cpu_workers["labels"] = {ROLE_LABEL: TASK_ROLE}
    # KubeRay creates pods in this order, and stops at the first that a quota refuses.
    groups = [*_build_model_groups(round, service_account), cpu_workers]
    groups = [group for group in groups if group["maxReplicas"]]
    cluster_spec: KubernetesObject = {
        "rayVersion": ray_version,
        "authOptions": {"mode": "token"},  # KubeRay generates a token and passes it to each pod
        "headGroupSpec": {
            "rayStartParams": {"num-gpus": "0"},
            "template": build_head_pod(round, service_account),
        },
        "workerGroupSpecs": groups,
    }
    if any(group["minReplicas"] < group["maxReplicas"] for group in groups):
        # By default, a pod that is no longer needed stays pending, and uses up quota.
        variables = {"RAY_AUTOSCALER_PENDING_NODE_IDLE_TIMEOUT_S": 60}
        if round.has_fallback_workers:
            # The autoscaler then deletes a pending pod, and prefers another group for ten minutes.
            variables[ALLOCATION_TIMEOUT_VARIABLE] = round.compute.fallback_seconds
        cluster_spec["enableInTreeAutoscaling"] = True
        cluster_spec["autoscalerOptions"] = {
            "idleTimeoutSeconds": 30,
            "env": [{"name": name, "value": str(value)} for name, value in variables.items()],
            "securityContext": CONTAINER_SECURITY_CONTEXT,
        }
    return cluster_spec


def build_launch(round: Round) -> Launch:
    """Return the driver's parameters."""
    compute = round.compute
    actors = plan_actors(compute)
    return Launch(
        namespace=round.namespace,
        name=round.name,
        ray_job=round.job_name,
        spec=round.spec,
        actors=actors.actor_count,
        gpus=actors.gpu_count,
        cpus=actors.cpu_count,
        memory_bytes=actors.memory_bytes,
        cpu_workers=None if compute.ray_cluster else round.max_cpu_worker_count,
        cpu_worker_cpus=compute.cpu_worker_cpus,
        min_workers=_count_reserved_workers(compute),
    )


def _count_reserved_workers(compute: Compute) -> int:
    """Return the number of workers that the driver requests for the entire attempt."""
    return 0 if compute.queue or compute.ray_cluster else min(compute.min_workers, compute.workers)


def _build_model_groups(round: Round, service_account: str) -> list[KubernetesObject]:
    compute = round.compute
    worker_pod = build_worker_pod(round, service_account)
    if compute.queue:  # Kueue admits a job at a fixed size
        return [_build_group(WORKER_GROUP, compute.workers, compute.workers, worker_pod)]
    # No initial replica, since KubeRay submits the job only when all of those are ready.
    groups = [_build_group(WORKER_GROUP, 0, compute.workers, worker_pod)]
    if compute.fallback_worker_pod:
        groups[0]["priority"] = 1
        # The driver never requests more than `workers` in total.
        pod = build_model_pod(round, compute.fallback_worker_pod, service_account)
        groups.append(_build_group(FALLBACK_WORKER_GROUP, 0, compute.workers, pod))
    for group in groups:
        if _count_reserved_workers(compute):
            group["resources"] = {WORKER_RESOURCE: "1"}
        # Tasks would start these workers, or keep them running. Reserved ones cost no more.
        if compute.min_workers < compute.workers:
            group["labels"] = {ROLE_LABEL: MODEL_ROLE}
    return groups


def _build_group(
    name: str, min_replicas: int, max_replicas: int, template: KubernetesObject
) -> KubernetesObject:
    return {
        "groupName": name,
        "replicas": min_replicas,
        "minReplicas": min_replicas,
        "maxReplicas": max_replicas,
        "rayStartParams": {},
        "template": template,
    }


def plan_actors(compute: Compute) -> ActorPlan:
    """Return one actor per GPU or, with none, one per core as far as memory allows."""
    if compute.ray_cluster or not compute.workers:
        return ActorPlan(None)
    if compute.gpus_per_worker:
        return ActorPlan(compute.workers * compute.gpus_per_worker, gpu_count=1)
    worker_bytes = parse_memory(compute.memory_per_worker)
    actor_bytes = min(BYTES_PER_ACTOR, worker_bytes)
    actors_per_worker = min(compute.cpus_per_worker, worker_bytes // actor_bytes)
    cpu_count = compute.cpus_per_worker // actors_per_worker
    head_actor_count = min(
        compute.head_cpus // cpu_count, parse_memory(compute.head_memory) // actor_bytes
    )
    actor_count = compute.workers * actors_per_worker + head_actor_count
    return ActorPlan(actor_count, 0, cpu_count, actor_bytes, head_actor_count)
