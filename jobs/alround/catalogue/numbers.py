"""Parses numbers as spreadsheets write them, with a decimal comma or thousands separators."""

import math
import re
from typing import Any

COMMA_GROUPED_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?")
_AMBIGUOUS_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# Grouped by points before a decimal comma, by several points, or by spaces or apostrophes.
_OTHER_GROUPED_PATTERN = re.compile(
    r"[-+]?[1-9]\d{0,2}((\.\d{3})+,\d+|(\.\d{3}){2,}|([\s'\u2019]\d{3})+([.,]\d+)?)"
)


def parse_number(value: Any) -> float | None:
    """Return `value` as a finite number, or None. Raises ValueError if its comma is ambiguous."""
    text = str(value).strip().removesuffix("%").rstrip()
    if _AMBIGUOUS_PATTERN.fullmatch(text):
        raise ValueError(
            f"'{text}' is ambiguous: its comma may be a thousands or a decimal separator. "
            f"Write {text.replace(',', '')} or {text.replace(',', '.')}"
        )
    if COMMA_GROUPED_PATTERN.fullmatch(text):
        text = text.replace(",", "")
    elif _OTHER_GROUPED_PATTERN.fullmatch(text):
        text = text.replace(text.lstrip("+-0123456789")[0], "")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
