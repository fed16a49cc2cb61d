"""The metadata and scheduling settings of one kind of pod.

No setting can violate the `restricted` Pod Security Standard, or name another namespace.
"""

from typing import Annotated, Literal

from pydantic import Field

from alround_specs.affinity import Affinity
from alround_specs.fields import ObjectName, StrictModel, ValidationRule
from alround_specs.kubernetes_labels import (
    LabelKey,
    LabelSelector,
    LabelValue,
    build_key_constraints,
)

# Controllers identify their pods by these labels.
RESERVED_LABEL_PREFIXES = ("alround.io/", "ray.io/", "kueue.x-k8s.io/", "batch.kubernetes.io/")
RESERVED_ANNOTATION_PREFIXES = (
    "ray.io/",  # can replace the container's command
    "container.apparmor.security.",
    "container.seccomp.security.",
    "seccomp.security.",
    # Multus can attach another namespace's network.
    "k8s.v1.cni.cncf.io/",
    "v1.multus-cni.io/",
)

_LABELS_FIELD, _LABELS_VALIDATOR = build_key_constraints(RESERVED_LABEL_PREFIXES)
_ANNOTATIONS_FIELD, _ANNOTATIONS_VALIDATOR = build_key_constraints(RESERVED_ANNOTATION_PREFIXES)
PodLabels = Annotated[dict[str, LabelValue], _LABELS_FIELD, _LABELS_VALIDATOR]
AnnotationValue = Annotated[str, Field(max_length=4096)]
PodAnnotations = Annotated[dict[str, AnnotationValue], _ANNOTATIONS_FIELD, _ANNOTATIONS_VALIDATOR]
StorageSize = Annotated[str, Field(max_length=16, pattern=r"^[1-9][0-9]*[MGT]i?$")]


class Toleration(StrictModel):
    key: LabelKey
    """The taint's key."""
    operator: Literal["Equal", "Exists"] = "Equal"
    """`Equal` matches the taint's value against `value`. `Exists` matches any value."""
    value: LabelValue | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. By default, any effect matches."""
    toleration_seconds: int | None = Field(default=None, ge=0, le=2_592_000)
    """The time for which the pod keeps running after a `NoExecute` taint is added. By default,
    indefinitely."""

    rules = (
        ValidationRule(
            "value is not allowed if operator is Exists",
            "self.?operator.orValue('') != 'Exists' || self.?value.orValue('') == ''",
            lambda self: self.operator != "Exists" or not self.value,
        ),
        ValidationRule(
            "tolerationSeconds requires effect: NoExecute",
            "!has(self.tolerationSeconds) || self.?effect.orValue('') == 'NoExecute'",
            lambda self: self.toleration_seconds is None or self.effect == "NoExecute",
        ),
    )


class PodSettings(StrictModel):
    labels: PodLabels = Field(default={})
    """Pod labels. The prefixes of alround, KubeRay, Kueue and the Job controller are reserved."""
    annotations: PodAnnotations = Field(default={})
    """Pod annotations, except those of KubeRay, AppArmor, seccomp and Multus."""
    node_selector: LabelSelector = Field(default={})
    """Labels that the pod's node must have."""
    tolerations: list[Toleration] = Field(default=[], max_length=32)
    """The taints that the pod tolerates."""
    affinity: Affinity | None = None
    """As in a Kubernetes pod: `nodeAffinity` by `matchExpressions`, and `podAffinity` and
    `podAntiAffinity` by `labelSelector` and `topologyKey`, within the round's namespace."""
    priority_class_name: ObjectName | None = None
    """A PriorityClass."""
    runtime_class_name: ObjectName | None = None
    """A RuntimeClass, such as `nvidia` where that runtime is not the nodes' default."""
    ephemeral_storage: StorageSize | None = None
    """The request and limit of local disk space, for model weights, logs and temporary files."""
