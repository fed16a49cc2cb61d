"""Kubernetes label keys and values, as the API server validates them on a pod."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from alround_specs.fields import VALIDATIONS_KEY

_NAME_PATTERN = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LABEL_KEY_PATTERN = rf"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?{_NAME_PATTERN}$"
LABEL_VALUE_PATTERN = f"^({_NAME_PATTERN})?$"
_INVALID_KEY_MESSAGE = "keys must be valid label keys, such as team or example.com/team"

LabelKey = Annotated[str, Field(max_length=317, pattern=LABEL_KEY_PATTERN)]
LabelValue = Annotated[str, Field(max_length=63, pattern=LABEL_VALUE_PATTERN)]


def build_key_constraints(
    reserved_prefixes: tuple[str, ...] = (),
) -> tuple[Any, AfterValidator]:
    """Return the annotations of a mapping whose keys are label keys without a reserved prefix."""
    reserved_message = f"keys must not start with {', '.join(reserved_prefixes)}"

    def validate_keys(mapping: Mapping[str, str]) -> Mapping[str, str]:
        if not all(re.fullmatch(LABEL_KEY_PATTERN, key) for key in mapping):
            raise ValueError(_INVALID_KEY_MESSAGE)
        if any(key.startswith(reserved_prefixes) for key in mapping):
            raise ValueError(reserved_message)
        return mapping

    rules = [
        {"rule": f"self.all(k, k.matches('{LABEL_KEY_PATTERN}'))", "message": _INVALID_KEY_MESSAGE}
    ]
    if reserved_prefixes:
        rule = f"self.all(k, !{list(reserved_prefixes)}.exists(p, k.startsWith(p)))"
        rules.append({"rule": rule, "message": reserved_message})
    extensions: Any = {VALIDATIONS_KEY: rules}
    return Field(max_length=32, json_schema_extra=extensions), AfterValidator(validate_keys)


_SELECTOR_FIELD, _SELECTOR_VALIDATOR = build_key_constraints()
LabelSelector = Annotated[dict[str, LabelValue], _SELECTOR_FIELD, _SELECTOR_VALIDATOR]
