"""Parses acquisition dates in the formats of catalogues and spreadsheets."""

import re
from datetime import UTC, date, datetime

# A date that omits a field parses differently with these two defaults.
_DEFAULT_DATES = (datetime(2000, 1, 1), datetime(2004, 3, 1))


def parse_date(value: str | date) -> datetime:
    """Return the time in UTC. Raises ValueError if it is invalid, incomplete or ambiguous."""
    text = str(value).strip()
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        timestamp = _parse_non_iso_date(text)
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _parse_non_iso_date(text: str) -> datetime:
    from dateutil.parser import parse

    if re.match(r"\d{4}", text):  # year, month, day
        day_first_options = [False]
    elif "." in text[:3]:  # day.month.year
        day_first_options = [True]
    else:
        day_first_options = [False, True]
    try:
        candidates: set[datetime] = {
            parse(text, dayfirst=day_first, default=default)
            for day_first in day_first_options
            for default in _DEFAULT_DATES
        }
    except (ValueError, OverflowError):
        raise ValueError(f"date '{text}' is invalid: use YYYY-MM-DD") from None
    if len(candidates) > 1:
        raise ValueError(f"date '{text}' is ambiguous: use YYYY-MM-DD")
    return candidates.pop()
