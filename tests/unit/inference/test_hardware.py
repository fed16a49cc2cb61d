"""Device selection and batch parameters."""

import pytest
import torch

from alround.errors import AlroundError
from alround.inference import hardware
from alround.inference.hardware import compute_gpu_parameters, select_hardware


@pytest.mark.parametrize(("gibibytes", "expected"), [(2, 1), (14.6, 4), (22, 4), (79, 8)])
def test_batch_size_follows_device_memory(gibibytes, expected):
    parameters = compute_gpu_parameters(int(gibibytes * 2**30))
    assert parameters.get_tile_count((1024, 1024)) == expected


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA works here")
def test_unusable_gpu_raises_error_that_names_driver(monkeypatch):
    monkeypatch.setattr(hardware.torch.version, "cuda", "13.0")
    with pytest.raises(AlroundError, match=r"CUDA 13\.0.*driver 580 or later"):
        select_hardware(gpu_required=True)


def test_device_variable_overrides_gpu_requirement(monkeypatch):
    monkeypatch.setenv("ALROUND_DEVICE", "cpu")
    assert select_hardware(gpu_required=True).device.type == "cpu"
