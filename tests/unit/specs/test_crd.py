from alround_specs.crd import ResourceType, build_crd
from alround_specs.fields import StrictModel


class WidgetSpec(StrictModel):
    replica_count: int = 1


class Widget(StrictModel):
    spec: WidgetSpec


class WidgetStatus(StrictModel):
    observed_generation: int = -1


def test_build_crd_supports_another_resource_type():
    crd = build_crd(ResourceType("Widget", "widgets", [], Widget, WidgetStatus, columns=[]))
    (version,) = crd["spec"]["versions"]
    properties = version["schema"]["openAPIV3Schema"]["properties"]
    assert crd["metadata"]["name"] == "widgets.alround.io"
    assert crd["spec"]["names"]["kind"] == "Widget"
    assert properties["spec"]["properties"] == {"replicaCount": {"type": "integer"}}
    assert properties["status"]["default"] == {"observedGeneration": -1}
