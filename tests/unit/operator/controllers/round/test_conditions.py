from datetime import UTC, datetime, timedelta

import pytest

from alround_operator.controllers.round.conditions import build_status
from alround_operator.controllers.round.decision import Decision
from tests.support.operator_factories import make_round

NOW = datetime(2027, 1, 1, tzinfo=UTC)
DECISION = Decision("Starting", "Starting", "x" * 5000, status_updates={"ray_job": "new"})


@pytest.fixture
def status():
    stored_status = make_round(status={"rayJob": "old", "exitCode": 1, "error": "crash"}).status
    return build_status(stored_status, stored_status, 1, DECISION, NOW)


def test_build_status_clears_previous_attempt_error(status):
    assert status.exit_code is None
    assert status.error is None


def test_build_status_truncates_long_message(status):
    assert len(status.message) == 2000


def test_build_status_is_unchanged_by_repeated_decision(status):
    assert build_status(status, status, 1, DECISION, NOW + timedelta(hours=1)) == status
