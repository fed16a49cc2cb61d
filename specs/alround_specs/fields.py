"""The base model, and the field types that both pydantic and the Kubernetes API server validate."""

import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

# JSON Schema extension keys. `build_crd` replaces the two markers with rules for absolute paths.
VALIDATIONS_KEY = "x-kubernetes-validations"
URI_MARKER = "x-alround-uri"
MODEL_MARKER = "x-alround-model"


class ValidationRule(NamedTuple):
    """A constraint on a model's fields, in CEL for the API server and in Python for pydantic."""

    message: str
    cel: str
    is_satisfied: Callable[[Any], object]


def _add_rules(schema: dict[str, Any], model: type["StrictModel"]) -> None:
    if model.rules:
        schema[VALIDATIONS_KEY] = [
            {"rule": rule.cel, "message": rule.message} for rule in model.rules
        ]


def _convert_integral_floats(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_convert_integral_floats, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


class StrictModel(BaseModel):
    """Camel-case keys, no unknown keys, no coercion. Attribute docstrings become descriptions."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        json_schema_extra=_add_rules,
    )
    rules: ClassVar[tuple[ValidationRule, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _normalise_values(cls, data: Any) -> Any:
        """Drop null fields and convert integral floats to integers, as the API server does."""
        if not isinstance(data, dict):
            return data
        known_keys = {field.alias for field in cls.model_fields.values()}
        return {
            key: _convert_integral_floats(value)
            for key, value in data.items()
            if value is not None or key not in known_keys
        }

    @model_validator(mode="after")
    def _apply_rules(self) -> Self:
        for rule in self.rules:
            if not rule.is_satisfied(self):
                raise ValueError(rule.message)
        return self


_BUCKET_SCHEMES = "s3|gs|az"
_CREDENTIAL_PARAMETERS = "X-Amz-|X-Goog-|AWSAccessKeyId|sig(nature)?=|[a-z_]*(token|key)="
# Patterns are in the syntax that Python and CEL share. Messages omit the URI, which may be secret.
_INVALID_URI_MESSAGES = {
    r"^ | $|[\x00-\x1f]": "must not have leading or trailing spaces, or control characters",
    rf"(?i)^({_BUCKET_SCHEMES})://[^/]*:.*@|^https?://[^/]*@|[?&]({_CREDENTIAL_PARAMETERS})": (
        "must not contain credentials: set them in environment variables"
    ),
    rf"^({_BUCKET_SCHEMES})://([^/]?(/|$)|[^/]*[^/A-Za-z0-9_.-])": (
        "must have a valid bucket name, as in s3://bucket/prefix or az://container/prefix"
    ),
}


def _build_uri_constraints(scheme_pattern: str, scheme_message: str) -> tuple[Any, AfterValidator]:
    def validate_uri(uri: str) -> str:
        for pattern, message in _INVALID_URI_MESSAGES.items():
            if re.search(pattern, uri):
                raise ValueError(message)
        if "://" in uri and not re.match(f"({scheme_pattern})://", uri):
            raise ValueError(scheme_message)
        return uri

    rules = [
        {"rule": f"!self.matches(r'{pattern}')", "message": message}
        for pattern, message in _INVALID_URI_MESSAGES.items()
    ]
    scheme_rule = f"!self.contains('://') || self.matches('^({scheme_pattern})://')"
    rules.append({"rule": scheme_rule, "message": scheme_message})
    extensions: Any = {VALIDATIONS_KEY: rules, URI_MARKER: True}
    field = Field(min_length=1, max_length=1024, json_schema_extra=extensions)
    return field, AfterValidator(validate_uri)


_URI_FIELD, _URI_VALIDATOR = _build_uri_constraints(
    _BUCKET_SCHEMES, "must be a path, or an s3://, gs:// or az:// URI"
)
_ARCHIVE_URI_FIELD, _ARCHIVE_URI_VALIDATOR = _build_uri_constraints(
    f"{_BUCKET_SCHEMES}|https?",
    "must be a path, or an s3://, gs://, az://, http:// or https:// URI",
)
Uri = Annotated[str, _URI_FIELD, _URI_VALIDATOR]
ArchiveUri = Annotated[str, _ARCHIVE_URI_FIELD, _ARCHIVE_URI_VALIDATOR]
ModelName = Annotated[
    str, Field(min_length=1, max_length=1024, json_schema_extra={MODEL_MARKER: True})
]

DATE_PATTERN = (
    r"^([12][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)"
    r"|(0[13578]|1[02])-31)|(19|20)([02468][048]|[13579][26])-02-29)"
    r"(T00:00:00Z)?$"  # Kustomize appends this to an unquoted date
)
Date = Annotated[
    str, Field(max_length=20, pattern=DATE_PATTERN), AfterValidator(lambda date: date[:10])
]
CONDITION_PATTERN = r"^ *([^=!<> ][^=!<>]*?) *(==?|!=|<=?|>=?) *([^=!<> ].*)$"
Name = Annotated[str, Field(min_length=1, max_length=64)]
NAME_PATTERN = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
RoundName = Annotated[str, Field(max_length=63, pattern=NAME_PATTERN)]

# The class of a pre-label that no detector has classified. Annotation tools require a class.
PLACEHOLDER_CLASS = "unclassified"


def normalise_class_name(name: str) -> str:
    """Return the key by which class names are compared: case-folded, without surrounding spaces."""
    return name.strip().casefold()
