"""Builds a CustomResourceDefinition from pydantic models."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from alround_specs.fields import (
    MODEL_MARKER,
    NAME_PATTERN,
    URI_MARKER,
    VALIDATIONS_KEY,
    StrictModel,
)

API_GROUP = "alround.io"
API_VERSION = "v1alpha1"
RELATIVE_PATH_MESSAGE = (
    "must not be a relative path on Kubernetes: use a bucket or an absolute path on compute.volumes"
)
# In a character class, what `\s` matches for pydantic. For the API server it matches only ASCII.
UNICODE_SPACES = r"\s\v\x{85}\p{Z}"

JsonSchema = dict[str, Any]


class PrinterColumn(NamedTuple):
    """A column of `kubectl get`."""

    name: str
    type: str
    json_path: str
    priority: int = 0  # 1 shows the column only with `-o wide`


@dataclass(frozen=True)
class ResourceType:
    """A namespaced custom resource in `API_GROUP`."""

    kind: str
    plural: str
    short_names: Sequence[str]
    model: type[StrictModel]  # has `apiVersion`, `kind`, `metadata` and `spec`
    status_model: type[StrictModel]  # has `observedGeneration`
    columns: Sequence[PrinterColumn]
    transition_rules: Sequence[dict[str, str]] = ()  # CEL rules on `self` and `oldSelf`
    max_name_length: int = 63


def build_crd(resource_type: ResourceType) -> dict[str, Any]:
    """Return the CustomResourceDefinition manifest for `resource_type`."""
    names = {
        "kind": resource_type.kind,
        "plural": resource_type.plural,
        "singular": resource_type.kind.lower(),
        "shortNames": list(resource_type.short_names),
    }
    columns = [
        {"name": name, "type": column_type, "jsonPath": json_path, "priority": priority}
        for name, column_type, json_path, priority in resource_type.columns
    ]
    version = {
        "name": API_VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": _build_root_schema(resource_type)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{resource_type.plural}.{API_GROUP}",
            # Deleting a CRD deletes all its objects, so `helm uninstall` must keep it.
            "annotations": {"helm.sh/resource-policy": "keep"},
        },
        "spec": {"group": API_GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def _build_root_schema(resource_type: ResourceType) -> JsonSchema:
    root = _build_structural_schema(resource_type.model)
    name_schema = {
        "type": "string",
        "maxLength": resource_type.max_name_length,
        "pattern": NAME_PATTERN,
    }
    # kstatus treats an object without a status as reconciled, so a new object needs this default.
    status_default = {"default": {"observedGeneration": -1}}
    root["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object", "properties": {"name": name_schema}},
        "status": _build_structural_schema(resource_type.status_model) | status_default,
    }
    root.setdefault(VALIDATIONS_KEY, []).extend(resource_type.transition_rules)
    return root


def _build_structural_schema(model: type[StrictModel]) -> JsonSchema:
    """Return the model's JSON Schema in the subset that Kubernetes accepts."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})
    return _convert_node(schema, definitions)


def _convert_node(node: JsonSchema, definitions: dict[str, JsonSchema]) -> JsonSchema:
    node = dict(node)
    node = node.pop("anyOf", [{}])[0] | node  # `X | None` becomes `X`: the API server drops nulls
    definition_name = node.pop("$ref", "").rpartition("/")[2]
    node = definitions.get(definition_name, {}) | node
    # A default stored by the API server would be indistinguishable from a value that the user set.
    node = {key: value for key, value in node.items() if key not in ("default", "title")}
    if node.get("additionalProperties") is False:
        del node["additionalProperties"]
    if "exclusiveMinimum" in node:
        node |= {"minimum": node["exclusiveMinimum"], "exclusiveMinimum": True}
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "pattern" in node:
        node["pattern"] = node["pattern"].replace(r"\S", r"[^\s]").replace(r"\s", UNICODE_SPACES)
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    if node.pop(URI_MARKER, False):
        rule = {"rule": "self.matches('^/|://')", "message": RELATIVE_PATH_MESSAGE}
        node[VALIDATIONS_KEY] = [*node[VALIDATIONS_KEY], rule]
    if node.pop(MODEL_MARKER, False):
        rule = {"rule": "!self.matches('^[.~]|^[^/].*[.]pth?$')", "message": RELATIVE_PATH_MESSAGE}
        node[VALIDATIONS_KEY] = [rule]
    if "properties" in node:
        node["properties"] = {
            name: _convert_node(child, definitions) for name, child in node["properties"].items()
        }
    if "items" in node:
        node["items"] = _convert_node(node["items"], definitions)
    return node
