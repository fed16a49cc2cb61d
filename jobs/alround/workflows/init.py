"""`alround init`: writes a first spec that suits an archive."""

import json
import os
from pathlib import Path

from pydantic import ValidationError

from alround.core.command_results import RoundPlan
from alround.errors import InputError
from alround.executor.interface import Executor
from alround.reporting.plan import format_pixel_sizes
from alround.workflows.context import RoundContext
from alround.workflows.plan import plan_round
from alround_specs.loading import format_validation_error
from alround_specs.round import Spec

MAX_BATCH_SIZE, BATCH_FRACTION = 50, 0.2
# A larger archive starts with `metadataOnly`, so that the first batch does not wait for every tile.
MAX_COMPUTED_TILES = 5000
# Scenes whose pixel sizes differ by more than the first ratio are resampled to the median size,
# unless one differs from that by nearly the second, at which it would be rejected.
MIN_RESAMPLED_RATIO, MAX_RESAMPLED_RATIO = 1.5, 0.9 * 8


def write_first_spec(
    archive_uri: str, output_path: Path, executor: Executor, bands: str = ""
) -> str:
    """Write a spec to `output_path`, which must be new or empty. Return its text.

    `bands` is `archive.bands`, separated by commas.
    """
    words = bands.replace(",", " ").split()
    if not all(word.isdecimal() for word in words):
        raise InputError(f"--bands: list band numbers, as in 3,2,1, and not {bands!r}.")
    band_indices = list(map(int, words)) or None
    if output_path.exists() and output_path.stat().st_size:
        raise InputError(f"{output_path}: exists already. Remove it, or name another with --out.")
    directory = output_path.resolve().parent
    if "://" not in archive_uri:
        path = Path(os.path.realpath(Path(archive_uri).expanduser()))
        archive_uri = str(path.relative_to(directory) if path.is_relative_to(directory) else path)

    def plan_archive(resolution: float | None) -> RoundPlan:
        archive = {"uri": archive_uri, "resolution": resolution, "bands": band_indices}
        fields = {"project": "project", "archive": archive, "budget": {"tiles": 0}}
        try:
            spec = Spec.model_validate(fields)
        except ValidationError as error:
            raise InputError(format_validation_error(error, Spec, "")) from None
        return plan_round(RoundContext("round-1", spec, directory, executor))

    plan = plan_archive(None)
    if resolution := _choose_resolution(plan):
        plan = plan_archive(resolution)
    text = _format_spec(archive_uri, plan, resolution, band_indices)
    try:
        output_path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output_path}: {error.strerror}") from None
    return text


def _choose_resolution(plan: RoundPlan) -> float | None:
    finest, median, coarsest = plan.pixel_m or (1, 1, 1)
    is_mixed = coarsest > MIN_RESAMPLED_RATIO * finest
    keeps_all_scenes = max(coarsest / median, median / finest) < MAX_RESAMPLED_RATIO
    return float(f"{median:.2g}") if is_mixed and keeps_all_scenes else None


def _format_spec(
    archive_uri: str, plan: RoundPlan, resolution: float | None, bands: list[int] | None
) -> str:
    batch_size = min(MAX_BATCH_SIZE, max(1, round(BATCH_FRACTION * plan.tiles)))
    rejected = f" {len(plan.rejects):,} cannot be used." if plan.rejects else ""
    lines = [
        f"# {plan.scenes:,} scene(s), {format_pixel_sizes(plan)}.{rejected}",
        f"# They make {plan.tiles:,} tile(s). `alround plan` estimates a run's time and storage.",
        "apiVersion: alround.io/v1alpha1",
        "kind: ALRound",
        "metadata:",
        "  name: round-1        # unique within the project",
        "spec:",
        "  project: project     # state and results, shared by all the rounds",
        "  archive:",
        f"    uri: {json.dumps(archive_uri, ensure_ascii=False)}",
        "    tileSize: 1024     # 512 suits objects under 25 pixels. The first batch freezes it",
    ]
    if bands:
        lines.append(f"    bands: {bands}")
    if resolution:
        lines.append(f"    resolution: {resolution:<7g}# metres per pixel, for all tiles")
    lines += [
        "  budget:",
        f"    tiles: {batch_size:<12}# for training. Up to as many again are for evaluation",
        "  classes: []          # such as [ship, crane]",
    ]
    if plan.tiles > MAX_COMPUTED_TILES:
        lines += [
            "  selection:",
            "    metadataOnly: true # compute only selected tiles. Remove it to compare every tile",
        ]
    return "".join(f"{line}\n" for line in lines)
