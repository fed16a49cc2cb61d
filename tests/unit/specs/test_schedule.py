from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from alround_specs.schedule import Schedule, compute_schedule_times

SCHEDULE_ADAPTER = TypeAdapter(Schedule)


def build_field_strategy(values):
    value = st.sampled_from(values).map(str)
    start = st.just("*") | value | st.builds("{}-{}".format, value, value)
    item = st.builds(str.__add__, start, st.sampled_from(["", "", "/2", "/31"]))
    return st.lists(item, min_size=1, max_size=2).map(",".join)


@pytest.mark.parametrize(
    ("schedule", "time_zone", "now", "expected_last", "expected_next"),
    [
        ("@monthly", "UTC", "2027-02-10 00:00", "2027-02-01 00:00", "2027-03-01 00:00"),
        ("0 3 1 * *", "UTC", "2027-02-01 03:00", "2027-02-01 03:00", "2027-03-01 03:00"),
        ("0 0 L * *", "UTC", "2027-02-10 00:00", "2027-01-31 00:00", "2027-02-28 00:00"),
        ("0 9 * * 1-5", "Asia/Tokyo", "2027-01-09 12:00", "2027-01-08 00:00", "2027-01-11 00:00"),
        ("0 3 1 * *", "Europe/London", "2027-03-15 00:00", "2027-03-01 03:00", "2027-04-01 02:00"),
        # 01:30 occurs twice on 31 October, and the first occurrence counts.
        ("30 1 * * *", "Europe/London", "2027-10-31 01:45", "2027-10-31 00:30", "2027-11-01 01:30"),
        ("30 1 * * *", "Europe/London", "2027-10-31 01:15", "2027-10-31 00:30", "2027-11-01 01:30"),
    ],
)  # fmt: skip
def test_compute_schedule_times_brackets_now(
    schedule, time_zone, now, expected_last, expected_next
):
    now, *expected = (
        datetime.fromisoformat(time).replace(tzinfo=UTC)
        for time in (now, expected_last, expected_next)
    )
    assert compute_schedule_times(schedule, time_zone, now) == tuple(expected)


@settings(max_examples=200)
@given(
    day=build_field_strategy([1, 29, 30, 31]),
    month=build_field_strategy([1, 2, "02", 4, 6, 11, 12, "feb", "APR"]),
    weekday=build_field_strategy([0, 5, 7, "sun", "Fri"]),
    hour_count=st.integers(0, 24 * 365),
)
def test_every_valid_schedule_has_times(day, month, weekday, hour_count):
    try:
        schedule = SCHEDULE_ADAPTER.validate_python(f"30 1 {day} {month} {weekday}")
    except ValidationError:
        return
    now = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(hours=hour_count)
    last_time, next_time = compute_schedule_times(schedule, "Europe/London", now)
    assert last_time <= now < next_time
