from unittest.mock import Mock

import pytest

from alround.filesystem.retry import call_with_retry


@pytest.fixture
def delays(monkeypatch):
    recorded_delays = []
    monkeypatch.setattr("alround.filesystem.retry.time", Mock(sleep=recorded_delays.append))
    return recorded_delays


def is_timeout(error):
    return isinstance(error, TimeoutError)


def test_call_with_retry_returns_first_success(delays):
    request = Mock(side_effect=[TimeoutError, TimeoutError, "result"])
    assert call_with_retry(request, (1, 2, 4), is_timeout) == "result"
    assert delays == [1, 2]


def test_call_with_retry_raises_last_error_after_all_delays(delays):
    request = Mock(side_effect=[TimeoutError, TimeoutError, TimeoutError("last")])
    with pytest.raises(TimeoutError, match="last"):
        call_with_retry(request, (1, 2), is_timeout)
    assert delays == [1, 2]


def test_call_with_retry_raises_permanent_error_immediately(delays):
    with pytest.raises(PermissionError):
        call_with_retry(Mock(side_effect=PermissionError), (1, 2), is_timeout)
    assert delays == []
