"""A pod's `affinity`, with Kubernetes' field names, and no field that selects another namespace."""

from typing import Literal

from pydantic import Field

from alround_specs.fields import StrictModel, ValidationRule
from alround_specs.kubernetes_labels import LabelKey, LabelSelector, LabelValue


class PodRequirement(StrictModel):
    key: LabelKey
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label is compared with `values`."""
    values: list[LabelValue] = Field(default=[], max_length=64)
    """The values to compare with."""

    rules = (
        ValidationRule(
            "values must be empty if operator is Exists or DoesNotExist, and only then",
            "(size(self.?values.orValue([])) == 0) == "
            "(self.operator in ['Exists', 'DoesNotExist'])",
            lambda self: (not self.values) == (self.operator in ("Exists", "DoesNotExist")),
        ),
    )


class NodeRequirement(PodRequirement):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]  # type: ignore[assignment]
    """How the label is compared with `values`."""


class NodeSelectorTerm(StrictModel):
    match_expressions: list[NodeRequirement] = Field(min_length=1, max_length=16)
    """Requirements on a node's labels. All must be satisfied."""


class NodeSelector(StrictModel):
    node_selector_terms: list[NodeSelectorTerm] = Field(min_length=1, max_length=16)
    """Alternatives, of which a node must satisfy one."""


class WeightedNodeTerm(StrictModel):
    weight: int = Field(ge=1, le=100)
    """The score of a node that satisfies `preference`."""
    preference: NodeSelectorTerm
    """The nodes to prefer."""


class NodeAffinity(StrictModel):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    """The nodes on which the pod may run."""
    preferred_during_scheduling_ignored_during_execution: list[WeightedNodeTerm] = Field(
        default=[], max_length=16
    )
    """The nodes that the scheduler prefers."""


class PodSelector(StrictModel):
    match_labels: LabelSelector = Field(default={})
    """Labels that a pod must have."""
    match_expressions: list[PodRequirement] = Field(default=[], max_length=16)
    """Requirements on a pod's labels."""


class PodAffinityTerm(StrictModel):
    label_selector: PodSelector
    """Selects pods in the round's namespace."""
    topology_key: LabelKey
    """The node label whose values define the topology domains."""


class WeightedPodTerm(StrictModel):
    weight: int = Field(ge=1, le=100)
    """The score of a node that satisfies `podAffinityTerm`."""
    pod_affinity_term: PodAffinityTerm
    """The pods and the topology."""


class PodAffinity(StrictModel):
    required_during_scheduling_ignored_during_execution: list[PodAffinityTerm] = Field(
        default=[], max_length=16
    )
    """Terms that a node must satisfy."""
    preferred_during_scheduling_ignored_during_execution: list[WeightedPodTerm] = Field(
        default=[], max_length=16
    )
    """Terms that the scheduler prefers a node to satisfy."""


class Affinity(StrictModel):
    node_affinity: NodeAffinity | None = None
    """Selects nodes by their labels."""
    pod_affinity: PodAffinity | None = None
    """Schedules the pod in the same topology domain as other pods."""
    pod_anti_affinity: PodAffinity | None = None
    """Schedules the pod in a different topology domain from other pods."""
