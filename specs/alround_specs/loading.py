"""Loads spec files, and formats each validation error as a line with file, field and correction."""

import difflib
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from alround_specs.campaign import ALCampaign
from alround_specs.fields import CONDITION_PATTERN, DATE_PATTERN, NAME_PATTERN
from alround_specs.kubernetes_labels import LABEL_KEY_PATTERN, LABEL_VALUE_PATTERN
from alround_specs.round import ALRound

MAX_SPEC_BYTES = 1_000_000
MAX_REPORTED_ERRORS = 50
_MODEL_BY_KIND: dict[str, type[ALRound | ALCampaign]] = {
    "ALRound": ALRound,
    "ALCampaign": ALCampaign,
}
_PATTERN_MESSAGES = {
    NAME_PATTERN: "must contain only lower-case letters, digits and inner hyphens",
    LABEL_KEY_PATTERN: "must be a valid label key, such as spot or example.com/spot",
    LABEL_VALUE_PATTERN: "must contain only letters, digits and inner '-', '_' or '.'",
    DATE_PATTERN: "must be a valid date in the format YYYY-MM-DD",
    CONDITION_PATTERN: "must be a name, an operator and a value, as in 'gsd <= 0.6'",
}


class SpecError(Exception):
    """A spec file that is unreadable or invalid."""


@dataclass(frozen=True)
class SpecFile:
    """The resources in one file, in order. Relative paths are resolved against `directory`."""

    directory: Path
    resources: list[ALRound | ALCampaign]


class _SpecLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # By default, PyYAML silently keeps the last of duplicate keys.
        keys = set()
        for key_node, _ in node.value:
            if str(key_node.value) in keys:
                raise yaml.MarkedYAMLError(
                    problem=f"duplicate key '{key_node.value}': remove one",
                    problem_mark=key_node.start_mark,
                )
            keys.add(str(key_node.value))
        return super().construct_mapping(node, deep)


# An unquoted date remains a string, as it does in kubectl.
_SpecLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
# A learning rate such as 1e-4 is a number, as it is in kubectl. PyYAML requires a decimal point.
_SpecLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"\d+[eE]-\d+$"), None)


def load_spec_file(path: Path) -> SpecFile:
    """Return the validated resources in a YAML file, without accessing any URI in them."""
    documents = _load_documents(path)
    if not documents:
        raise SpecError(f"{path}: contains no ALRound or ALCampaign")
    resources = [
        _validate_document(
            document, f"{path}, document {number}" if len(documents) > 1 else str(path)
        )
        for number, document in enumerate(documents, 1)
    ]
    visited = set()
    for resource in resources:
        name = resource.metadata.name
        if isinstance(resource, ALCampaign):
            key = "campaign", resource.spec.template.spec.project, name
        else:
            key = "round", resource.spec.project, name
        if key in visited:
            raise SpecError(f"{path}: metadata.name: duplicate {key[0]} name '{name}': rename one")
        visited.add(key)
    return SpecFile(path.absolute().parent, resources)


def _validate_document(document: Any, location: str) -> ALRound | ALCampaign:
    kind = document.get("kind", "ALRound") if isinstance(document, dict) else "ALRound"
    if not isinstance(kind, str) or kind not in _MODEL_BY_KIND:
        raise SpecError(f"{location}: kind: should be 'ALRound' or 'ALCampaign'")
    model = _MODEL_BY_KIND[kind]
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise SpecError(format_validation_error(error, model, location)) from None


def _load_documents(path: Path) -> list[Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SPEC_BYTES + 1)
        if len(content) > MAX_SPEC_BYTES:
            raise SpecError(f"{path}: exceeds the spec size limit of {MAX_SPEC_BYTES:,} bytes")
        documents = yaml.load_all(content, _SpecLoader)
        return [document for document in documents if document is not None]
    except OSError as error:
        raise SpecError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        location = f"{path}, line {error.problem_mark.line + 1}" if error.problem_mark else path
        message = f"{location}: not valid YAML: {error.problem}"
        if "escape" in str(error.problem):
            message += ". Put strings that contain backslashes in single quotes"
        raise SpecError(message) from None
    except yaml.reader.ReaderError as error:
        raise SpecError(f"{path}: not UTF-8 text ({error.reason}): save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise SpecError(f"{path}: not valid YAML: {error}") from None


def format_validation_error(
    validation_error: ValidationError, model: type[BaseModel], location: str
) -> str:
    """Return one `location: field: message` line per error. `location` may be empty."""
    errors = validation_error.errors()[:MAX_REPORTED_ERRORS]
    # A misspelt required key causes both an unknown-key and a missing-key error. Report the first.
    misspelt_paths = {
        (*error["loc"][:-1], _find_closest_key(error, model))
        for error in errors
        if error["type"] == "extra_forbidden"
    }
    lines = []
    for error in errors:
        if error["type"] == "missing" and error["loc"] in misspelt_paths:
            continue
        parts = [location, _format_field_path(error["loc"]), _format_error_message(error, model)]
        lines.append(": ".join(filter(None, parts)))
    if omitted_count := validation_error.error_count() - len(errors):
        lines.append(": ".join(filter(None, [location, f"and {omitted_count:,} more error(s)"])))
    return "\n".join(lines)


def _format_field_path(path: Sequence[int | str]) -> str:
    segments = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in path]
    return "".join(segments).lstrip(".")


def _format_error_message(error: ErrorDetails, model: type[BaseModel]) -> str:
    match error["type"]:
        case "extra_forbidden":
            if parent_path := _find_nested_parent(error, model):
                return f"is a field of {parent_path}: indent it"
            if closest_key := _find_closest_key(error, model):
                return f"unknown field; did you mean '{closest_key}'?"
            return f"unknown field; use one of {', '.join(_get_keys(model, error['loc'][:-1]))}"
        case "missing":
            return "is required: add it"
        case "list_type":
            return "should be a list, as in [one, two]"
        case "model_type":
            return "should be a mapping of 'key: value' lines"
        case "string_type" if not isinstance(error["input"], list | dict | None):
            return f"should be a string, but YAML parsed it as {error['input']}: put it in quotes"
        case "string_pattern_mismatch" if error["ctx"]["pattern"] in _PATTERN_MESSAGES:
            return _PATTERN_MESSAGES[error["ctx"]["pattern"]]
        case _:
            return error["msg"].removeprefix("Value error, ").removeprefix("Input ")


def _find_nested_parent(error: ErrorDetails, model: type[BaseModel]) -> str | None:
    """Return the path of the `spec` or `template.spec` below an unknown key that has that key."""
    *path, key = error["loc"]
    while child := {"spec", "template"}.intersection(_get_keys(model, path)):
        path += child
        if key in _get_keys(model, path):
            return _format_field_path(path)
    return None


def _find_closest_key(error: ErrorDetails, model: type[BaseModel]) -> str | None:
    keys_by_lower_case = {key.lower(): key for key in _get_keys(model, error["loc"][:-1])}
    matches = difflib.get_close_matches(str(error["loc"][-1]).lower(), keys_by_lower_case, n=1)
    return keys_by_lower_case[matches[0]] if matches else None


@cache
def _get_json_schema(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()


def _get_keys(model: type[BaseModel], path: Sequence[int | str]) -> list[str]:
    schema = _get_json_schema(model)
    node = schema
    for part in path:
        node = node["items"] if isinstance(part, int) else node["properties"][part]
        node = node.get("anyOf", [node])[0]
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
    return list(node["properties"])
