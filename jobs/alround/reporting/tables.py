"""Plain-text tables for standard output."""

from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

# Wide enough that no cell is ever wrapped or cropped.
MAX_LINE_WIDTH = 1_000_000


def format_table(
    rows: Iterable[Sequence[object]], alignments: str, indent: str = "  "
) -> list[str]:
    """Return indented lines of aligned cells. `alignments` has "<" or ">" for each column."""
    table = Table.grid(padding=(0, 2))
    for alignment in alignments:
        table.add_column(justify="right" if alignment == ">" else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))  # Text: a name is never read as markup
    console = Console(width=MAX_LINE_WIDTH, color_system=None, force_jupyter=False)
    with console.capture() as capture:
        console.print(table, crop=False)
    return [indent + line.rstrip() for line in capture.get().splitlines()]


def format_fields(fields: Mapping[str, object]) -> list[str]:
    """Return a line for each field that has a true value, with its title."""
    return format_table(((title, value) for title, value in fields.items() if value), "<<")
