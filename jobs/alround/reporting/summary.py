"""The lines that end `alround run`: what the round produced, and the next step."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from alround.core.detector_record import MATCHER_TYPE, DetectorRecord
from alround.core.manifest import DetectionRecord, InferenceRecord, Manifest, RejectRecord
from alround.core.matches import Match
from alround.errors import format_truncated_list
from alround.filesystem.location import Location
from alround.reporting.progress import format_rate
from alround.reporting.tables import format_fields


def format_round_summary(manifest: Manifest, directory: Location, already_published: bool) -> str:
    """Return the summary of a round whose files are in `directory`."""
    if already_published:
        return (
            f"Round {manifest.round} was already published.\n"
            f"It is in {directory}. For another batch, give the spec a new metadata.name."
        )
    counts, detector = manifest.counts, manifest.detector
    fields = {
        "Archive": f"{counts['tiles']:,} tiles ({manifest.tiles_computed:,} computed, "
        f"{manifest.tiles_cached:,} cached, {manifest.tiles_empty:,} excluded as nodata)",
        **{step.title(): _format_inference(record) for step, record in manifest.inference.items()},
        "Excluded": format_exclusions(manifest.left_out),
        "Rejected": format_truncated_list(map(format_reject, manifest.rejects)),
        "Strata": _format_strata(manifest),
        "Gaps": format_truncated_list(manifest.gaps, 3, "; "),
        "Holdout": format_holdout(manifest.holdout, counts["reserved"], manifest.tiles_evaluation),
        "Detector": _format_detector(detector, counts["trained_on"]) if detector else "none",
        "Calibration": detector
        and detector.type != MATCHER_TYPE
        and _format_gate(manifest, detector),
        "Batch": manifest.spec["budget"]["tiles"] and _format_batch(manifest),
        "Pre-labels": manifest.tiles_selected and _format_prelabels(manifest),
        "Detections": manifest.detections and _format_detections(manifest.detections),
        "Review": manifest.tiles_review
        and f"{manifest.tiles_review:,} tile(s) assigned for a second opinion",
        "Relabel": manifest.tiles_relabel
        and f"{manifest.tiles_relabel:,} tile(s) assigned again, with their labels as pre-labels",
        "Results": directory,
        "Report": directory / "report.html",
    }
    title = f"Round {manifest.round} is published, in {sum(manifest.seconds.values()):.0f} s."
    next_step = f"Next: {_format_next_step(manifest)}"
    return "\n".join([title, *format_fields(fields), *manifest.notes, next_step])


def format_search_summary(matches: Sequence[Match]) -> list[str]:
    """Return a line for each class of `matches`, which are in order of class and rank."""
    lines = []
    for class_name, group in groupby(matches, key=lambda match: match.class_name):
        ranked = list(group)
        lines.append(
            f"{class_name}: {len(ranked):,} match(es) in {len({m.tile_id for m in ranked}):,} "
            f"tile(s), with scores from {ranked[0].score:.2f} to {ranked[-1].score:.2f}"
        )
    return lines or ["No tile is left to search: each is labelled, or has no proposal."]


def format_exclusions(counts_by_reason: Mapping[str, int]) -> str:
    parts = (f"{count:,} scene(s): {reason}" for reason, count in counts_by_reason.items())
    return format_truncated_list(parts, separator="; ")


def format_reject(reject: RejectRecord) -> str:
    return f"{reject.scene} ({reject.reason})"


def format_holdout(
    holdout: Mapping[str, float] | None, reserved_count: int, evaluation_count: int
) -> str:
    """Return a description of `Holdout.summarise`'s result, or "" if it reserves nothing."""
    parts = []
    if holdout and holdout["blocks"]:
        sizes = f"{holdout['block_m']:,.0f} m with a {holdout['buffer_m']:,.0f} m buffer"
        parts.append(f"{holdout['blocks']:,} block(s) of {sizes}")
    if holdout and holdout["scenes"]:
        parts.append(f"{holdout['scenes']:,} whole scene(s)")
    if not parts:
        return ""
    text = f"{' and '.join(parts)}, which exclude {reserved_count:,} tiles from training"
    return text + (f"; {evaluation_count:,} assigned for evaluation" if evaluation_count else "")


def _format_inference(record: InferenceRecord) -> str:
    hardware = f"{', '.join(record.devices)} in {', '.join(record.precisions)}"
    parts = [f"{format_rate(record.tiles_per_second)} tiles/s on {hardware}"]
    if record.gpu_seconds:
        parts.append(f"{record.gpu_seconds:,.0f} GPU-seconds")
    return "; ".join([*parts, *record.compile_failures])


def _format_strata(manifest: Manifest) -> str:
    if len(manifest.strata) < 2:
        return ""
    covered_count = sum(bool(stratum.covered or stratum.picked) for stratum in manifest.strata)
    return f"{covered_count:,} of {len(manifest.strata):,} have assigned or labelled tiles"


def _format_detector(detector: DetectorRecord, training_tile_count: int) -> str:
    is_external = detector.type == "predictions"
    action = "external predictions, evaluated" if is_external else "trained"
    text = f"{action} on {training_tile_count:,} tiles"
    if detector.type == MATCHER_TYPE:
        text = "similarity to the examples, until labels can train one"
    if holdout := detector.holdout:
        tiles = f"the {holdout.tiles:,} tiles of holdout {holdout.version}"
        return f"{text}; AP50 {holdout.ap50} on {tiles}"
    if detector.folds_ap50 is None:
        return text
    basis = ", an overestimate if it trained on them" if is_external else " by cross-validation"
    return f"{text}; AP50 {detector.folds_ap50}{basis}"


def _format_gate(manifest: Manifest, detector: DetectorRecord) -> str:
    gate, selection = detector.gate, manifest.spec["selection"]
    text = f"gate {'passed' if gate.open else 'failed'}: {gate.reason}"
    is_auto = selection["strategy"] == "auto" and not selection["metadataOnly"]
    if is_auto and manifest.tiles_selected and not (gate.open or manifest.searched_classes):
        return f"{text}. Half the batch is selected by coverage"
    return text


def _format_batch(manifest: Manifest) -> str:
    text = f"{manifest.tiles_selected:,} of {manifest.counts['pool']:,} tiles"
    reasons = ", ".join(f"{count} by {reason}" for reason, count in manifest.reasons.items())
    if manifest.searched_classes:
        reasons += f"; searched for {format_truncated_list(manifest.searched_classes)}"
    return f"{text}: {reasons}" if reasons else text


def _format_prelabels(manifest: Manifest) -> str:
    origin = "from the detector" if manifest.detector else "without classes"
    if manifest.switched:
        origin += f", with SAM2's boxes for {format_truncated_list(manifest.switched)}"
    return f"{manifest.counts['prelabels']:,}, {origin}"


def _format_detections(record: DetectionRecord) -> str:
    parts = [
        f"{record.count:,}, of which {record.confident_count:,} score {record.confidence} or more"
    ]
    if record.duplicates:
        parts.append(f"{record.duplicates:,} duplicate(s) in overlapping scenes removed")
    if record.tiles_reused:
        parts.append(f"{record.tiles_processed:,} tiles processed, {record.tiles_reused:,} reused")
    return "; ".join(parts)


def _format_next_step(manifest: Manifest) -> str:
    if manifest.tiles_selected or manifest.tiles_relabel:
        return (
            "`alround push` the batch to Label Studio, or import cvat/ or coco.json elsewhere. "
            "Import the labels with `alround pull` or spec.labels, and run a new round."
        )
    if manifest.detection_files:
        return "open detections/ in QGIS, DuckDB or GeoPandas. It is GeoParquet."
    content = "detections" if manifest.detector else "proposals"
    return f"`alround export SPEC {content} --out FILE` writes the {content} for the whole archive."
