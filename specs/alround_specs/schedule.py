"""Cron schedules. The API server cannot run cronsim, so patterns admit only what it accepts."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim
from pydantic import AfterValidator, Field

from alround_specs.fields import VALIDATIONS_KEY

MACROS = {
    "@yearly": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_WEEKDAYS = "sun|mon|tue|wed|thu|fri|sat"


def _build_field_pattern(*value_patterns: str) -> str:
    ranges = "|".join(f"({value})(-({value}))?" for value in value_patterns)
    item = rf"(\*|{ranges})(/[1-9][0-9]?)?"
    return f"{item}(,{item})*"


_FIELD_PATTERNS = [
    _build_field_pattern("[0-5]?[0-9]"),
    _build_field_pattern("[01]?[0-9]|2[0-3]"),
    f"(l|{_build_field_pattern('0?[1-9]|[12][0-9]|3[01]')})",
    _build_field_pattern("0?[1-9]|1[0-2]", _MONTHS),
    _build_field_pattern("[0-7]", _WEEKDAYS),
]
_SYNTAX_PATTERN = f"^ *({'|'.join(MACROS)}|{' +'.join(_FIELD_PATTERNS)}) *$"
_SYNTAX_MESSAGE = (
    "must be five cron fields (minute, hour, day of month, month and day of week), as in "
    f"'0 3 1 * *', or one of {', '.join(MACROS)}"
)
# Every day starts at 31 and every month is a short one, or likewise for 30 and February.
_IMPOSSIBLE_DATE_PATTERN = "|".join(
    rf"^ *\S+ +\S+ +({day}[^ ,]*,?)+ +(({months})((-\w+)?/\d+)?,?)+ "
    for day, months in [("31", "0?[2469]|11|feb|apr|jun|sep|nov"), ("3[01]", "0?2|feb")]
)
_DATE_MESSAGE = "must name a day that its months have: use L for the last day of the month"
_NAMES = f"{_MONTHS}|{_WEEKDAYS}"
_RANGE_RULE = (
    "self.findAll('[0-9]+-[0-9]+', 20).all(r, int(r.split('-', 2)[0]) < int(r.split('-', 2)[1]))"
)
_NAMED_RANGE_RULE = (
    "self.lowerAscii().findAll('[a-z]+-[a-z]+', 20).all(r, "
    f"'{_NAMES}'.matches(r.replace('-', '.+')))"
)
_RANGE_MESSAGE = "must have only ascending ranges: write fri-mon as fri,sat,sun,mon"
_TIME_ZONE_MESSAGE = "must be the name of a time zone, as in Europe/London"


def _validate_schedule(schedule: str) -> str:
    text = schedule.lower()
    if not (schedule.isascii() and re.fullmatch(_SYNTAX_PATTERN, text)):
        raise ValueError(_SYNTAX_MESSAGE)
    numbers = re.findall("([0-9]+)-([0-9]+)", text)
    names = re.findall("([a-z]+)-([a-z]+)", text)
    if not (
        all(int(start) < int(end) for start, end in numbers)
        and all(re.search(f"{start}.+{end}", _NAMES) for start, end in names)
    ):
        raise ValueError(_RANGE_MESSAGE)
    if re.search(_IMPOSSIBLE_DATE_PATTERN, text):
        raise ValueError(_DATE_MESSAGE)
    return schedule


@cache
def _list_time_zones() -> set[str]:
    return available_timezones() - {"localtime"}


def _validate_time_zone(name: str) -> str:
    if name not in _list_time_zones():
        raise ValueError(_TIME_ZONE_MESSAGE)
    return name


def _build_string_field(*rules: tuple[str, str]) -> Any:
    extensions: Any = {VALIDATIONS_KEY: [{"rule": rule, "message": text} for rule, text in rules]}
    return Field(max_length=64, json_schema_extra=extensions)


Schedule = Annotated[
    str,
    _build_string_field(
        (f"self.lowerAscii().matches(r'{_SYNTAX_PATTERN}')", _SYNTAX_MESSAGE),
        (_RANGE_RULE, _RANGE_MESSAGE),
        (_NAMED_RANGE_RULE, _RANGE_MESSAGE),
        (f"!self.lowerAscii().matches(r'{_IMPOSSIBLE_DATE_PATTERN}')", _DATE_MESSAGE),
    ),
    AfterValidator(_validate_schedule),
]
TimeZone = Annotated[
    str,
    _build_string_field(
        # `getHours` fails for an unknown zone, but also accepts an offset, or `Local`.
        ("self.matches('^[A-Z]') && self != 'Local'", _TIME_ZONE_MESSAGE),
        ("timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0", _TIME_ZONE_MESSAGE),
    ),
    AfterValidator(_validate_time_zone),
]


def compute_schedule_times(
    schedule: str, time_zone: str, now: datetime
) -> tuple[datetime, datetime]:
    """Return the last scheduled time up to `now`, and the first after it, both in UTC."""
    expression = MACROS.get(schedule.strip().lower(), schedule)
    zone = ZoneInfo(time_zone)
    # cronsim iterates over local times, of which an hour repeats when clocks go back.
    past_times = CronSim(expression, (now + timedelta(hours=1)).astimezone(zone), reverse=True)
    future_times = CronSim(expression, now.astimezone(zone))
    last_time = next(time for time in past_times if time.astimezone(UTC) <= now)
    next_time = next(time for time in future_times if time.astimezone(UTC) > now)
    return last_time.astimezone(UTC), next_time.astimezone(UTC)
