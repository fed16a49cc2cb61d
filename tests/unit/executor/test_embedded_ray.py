import os
import sys
from unittest import mock

import pytest

from alround.errors import AlroundError
from alround.executor.embedded_ray import LOOPBACK_ENVIRONMENT
from alround.executor.ray_executor import RayExecutor


@pytest.mark.parametrize("address", [None, "127.0.0.1:6379"])
def test_startup_timeout_is_one_message(monkeypatch, address):
    ray = mock.Mock()
    ray.is_initialized.return_value = False
    ray.init.side_effect = Exception("The current node timed out during startup.")
    monkeypatch.setitem(sys.modules, "ray", ray)
    with (
        mock.patch.dict(os.environ, LOOPBACK_ENVIRONMENT),
        RayExecutor(address) as executor,
        pytest.raises(AlroundError, match=r"^cannot (start|reach) Ray.*timed out during startup"),
    ):
        list(executor.map(abs, [1]))
