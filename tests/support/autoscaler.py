"""Ray's own autoscaling decisions, for a RayJob's cluster spec and the state of a live cluster.

It imports Ray, so import it only after Ray's environment variables are set.
"""

from ray._raylet import GcsClient
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.autoscaler.v2.instance_manager.subscribers.cloud_resource_monitor import (
    CloudResourceMonitor,
)
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.core.generated.autoscaler_pb2 import NodeStatus
from ray.core.generated.instance_manager_pb2 import Instance, InstanceUpdateEvent, NodeKind

from alround_operator.controllers.round.resource import FALLBACK_WORKER_GROUP
from alround_specs.launch import ROLE_LABEL, WORKER_RESOURCE


class Autoscaler:
    """Starts a node of a `LocalCluster` only when told to, as if pods could stay pending."""

    def __init__(self, cluster, cluster_spec):
        resource = {"metadata": {"name": "test", "namespace": "test"}, "spec": cluster_spec}
        config = _derive_autoscaling_config_from_ray_cr(resource)
        self._config = AutoscalingConfig(config, skip_content_hash=True)
        self._node_types = self._config.get_node_type_configs()
        self._group_by_role = {
            node_type.labels.get(ROLE_LABEL): name
            for name, node_type in self._node_types.items()
            if name != FALLBACK_WORKER_GROUP
        }
        self._resource_monitor = CloudResourceMonitor()
        self._cluster = cluster
        self._gcs_client = GcsClient(cluster.address)

    def start_node(self, group):
        """Start a node with the group's resources and labels, and return its raylet's id."""
        node_type = self._node_types[group]
        return self._cluster.add_node(
            num_cpus=int(node_type.resources["CPU"]),
            num_gpus=int(node_type.resources.get("GPU", 0)),
            memory=int(node_type.resources["memory"]),
            resources={WORKER_RESOURCE: 1} if WORKER_RESOURCE in node_type.resources else {},
            labels=dict(node_type.labels),
        )

    def time_out_allocation(self, group):
        """Record that a pod of `group` was still pending at the allocation timeout."""
        self._resource_monitor.allocation_timeout(InstanceUpdateEvent(instance_type=group))

    def plan_scaling(self, idle_timeout_seconds=0.5):
        """Return the number of nodes to start by group, and the group of each node to remove."""
        state = get_cluster_resource_state(self._gcs_client)
        nodes = [node for node in state.node_states if node.status != NodeStatus.DEAD]
        request = SchedulingRequest(
            disable_launch_config_check=True,
            node_type_configs=self._node_types,
            max_num_nodes=self._config.get_max_num_nodes(),
            idle_timeout_s=idle_timeout_seconds,
            resource_requests=state.pending_resource_requests,
            gang_resource_requests=state.pending_gang_resource_requests,
            cluster_resource_constraints=state.cluster_resource_constraints,
            recoverable_resource_availabilities=(
                self._resource_monitor.get_recoverable_resource_availabilities()
            ),
            current_instances=list(map(self._build_instance, nodes)),
        )
        reply = ResourceDemandScheduler().schedule(request)
        launch_counts = {launch.instance_type: launch.count for launch in reply.to_launch}
        return launch_counts, sorted(node.instance_type for node in reply.to_terminate)

    def _build_instance(self, node):
        role = node.labels.get(ROLE_LABEL)
        instance = Instance(
            instance_id=node.node_id.hex(),
            node_id=node.node_id.hex(),
            instance_type=self._group_by_role[role],
            status=Instance.RAY_RUNNING,
            node_kind=NodeKind.WORKER if role else NodeKind.HEAD,
        )
        return AutoscalerInstance(ray_node=node, im_instance=instance)
