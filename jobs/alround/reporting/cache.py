"""The output of `alround cache`."""

from collections.abc import Sequence

from rich.filesize import decimal

from alround.core.command_results import CachePart
from alround.errors import format_truncated_list
from alround.filesystem.location import Location
from alround.reporting.tables import format_table


def format_cache_usage(root: Location, parts: Sequence[CachePart]) -> str:
    title = f"Cache {root} holds {decimal(sum(part.bytes for part in parts))}."
    if not parts:
        return title
    rows = [
        [
            f"{'*' if part.used else ' '} {part.name}",
            f"{part.files:,} file(s)",
            decimal(part.bytes),
            part.about,
        ]
        for part in parts
    ]
    legend = "* marks what this spec uses. Other projects that share the cache may use the rest."
    return "\n".join([title, *format_table(rows, "<>><", indent=""), legend])


def format_prune_preview(parts: Sequence[CachePart]) -> str:
    used_names = format_truncated_list(part.name for part in parts if part.used)
    cost = f" This spec would have to compute {used_names} again." if used_names else ""
    return f"Would delete {_format_totals(parts)}.{cost} Add --yes to delete."


def format_prune_result(parts: Sequence[CachePart]) -> str:
    return f"Deleted {_format_totals(parts)}."


def _format_totals(parts: Sequence[CachePart]) -> str:
    file_count = sum(part.files for part in parts)
    size = decimal(sum(part.bytes for part in parts))
    return f"{file_count:,} file(s), {size}, of {format_truncated_list(p.name for p in parts)}"
