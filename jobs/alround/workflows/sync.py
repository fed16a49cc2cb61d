"""`alround push` and `alround pull`: the connection to a Label Studio project."""

import json
import os
from dataclasses import replace

from pydantic import ValidationError

from alround.core.log import find_round_entry
from alround.errors import InputError, SpecFieldError
from alround.labels.label_studio_client import LabelStudioClient
from alround.workflows.context import RoundContext
from alround_specs.loading import format_validation_error
from alround_specs.round import LabelSource, LabelStudio

URL_VARIABLE = "LABEL_STUDIO_URL"


def with_label_studio(
    context: RoundContext, spec_settings: LabelStudio | None, url: str | None, title: str | None
) -> RoundContext:
    """Return the round with one label source: `spec_settings`, overridden by `url` and `title`."""
    fields = spec_settings.model_dump() if spec_settings else {"url": os.environ.get(URL_VARIABLE)}
    fields |= {key: value for key, value in {"url": url, "project": title}.items() if value}
    if not fields["url"]:
        raise SpecFieldError(
            f"spec.labels: names no labelStudio. Add one, pass --url, or set {URL_VARIABLE}."
        )
    try:
        listed = (source.model_dump() for source in context.spec.labels if source.label_studio)
        source = LabelSource.model_validate(next(listed, {}) | {"labelStudio": fields})
    except ValidationError as error:
        raise InputError(format_validation_error(error, LabelSource, "")) from None
    return replace(context, spec=context.spec.model_copy(update={"labels": [source]}))


def push_round(context: RoundContext, *, upload: bool = True) -> str:
    """Add the round's tasks to the spec's Label Studio project. Return a line to print."""
    settings, directory = context.spec.label_studio, context.round_directory
    assert settings
    manifest = context.project.read_manifest(context.name)
    entry = find_round_entry(context.project.read_log(), context.name)
    if manifest is None or entry is None:
        raise SpecFieldError(
            f"round '{context.name}' is not published. Run it first, with `alround run`."
        )
    # With the spec's, so that classes can be added after a round was published without them.
    classes = [*manifest.classes, *context.spec.classes]
    if not classes:
        raise SpecFieldError(
            "spec.classes: is empty, so annotators would have no class to choose. List them."
        )

    def read_png(tile_id: str) -> bytes:
        return (directory / f"tiles/{tile_id}.png").read()

    tasks = json.loads((directory / "label-studio/tasks.json").read())
    client = LabelStudioClient.from_settings(settings, context.project.title)
    url, added_count = client.push_tasks(
        tasks, classes, read_png if upload else None, entry.geometry
    )
    counts = f"{added_count:,} task(s) added, {len(tasks) - added_count:,} already present"
    return f"Round {context.name} is at {url}: {counts}."
