"""When to compile and when to fall back, on a fake network."""

import pytest
import torch

from alround.errors import InputError
from alround.inference import compilation
from alround.inference.batching import BatchRunner
from alround.inference.compilation import CompiledForward
from alround.inference.hardware import select_hardware
from alround.inference.proposal_network import NetworkInputs, NetworkOutputs
from testkit.inference import CPU, STATIC_PARAMETERS, build_requests
from testkit.seeded import generate_tile


def compute_fake_outputs(inputs, _):
    ones = torch.ones(len(inputs.pixels), 1)
    xyxy = ones[..., None] * torch.tensor([0, 0, 9, 9])
    values = (ones, ones, ones[..., None], ones, ones[..., None], ones[..., None, None] > 0)
    return NetworkOutputs(ones[:, 0].long(), xyxy, *values, ones[:, 0] > 0, ones[:, 0] > 0)


def run_fake_network(backend, batch_count, remaining_tile_count=0, **options):
    """Return the `CompiledForward`, and the sum of the scores that it gave."""
    torch.compiler.reset()
    compiled = CompiledForward(compute_fake_outputs, CPU.device, backend, **options)
    compiled.remaining_tile_count = remaining_tile_count
    runner = BatchRunner(
        lambda batch: compiled(NetworkInputs(*[batch.planes] * 6), batch),
        lambda _: (32, 32),
        CPU.device,
        STATIC_PARAMETERS,
    )
    outputs = runner.run(build_requests([generate_tile(8, 8)] * 4 * batch_count))
    return compiled, sum(NetworkOutputs(*output.arrays).scores.sum() for output in outputs)


def fail_to_compile(*_):
    raise RuntimeError("no C compiler")


def compile_with_doubled_floats(graph, _):
    return lambda *inputs: [x * 2 if x.is_floating_point() else x for x in graph(*inputs)]


def compile_with_halved_scores(graph, _):
    return lambda *inputs: [x / 2 if x.shape[1:] == (1,) else x for x in graph(*inputs)]


@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        (fail_to_compile, "no C compiler"),
        (compile_with_doubled_floats, "only 0 of 4 boxes match"),
        (compile_with_halved_scores, "relative error of 0.50"),
    ],
)
def test_bad_compilation_falls_back_to_eager_with_reason(monkeypatch, backend, reason):
    monkeypatch.setenv("ALROUND_COMPILE", "always")
    compiled, score_sum = run_fake_network(backend, batch_count=3)
    assert reason in compiled.failure
    assert (compiled.compiled_shapes, score_sum) == ([], 12)


@pytest.mark.parametrize(
    ("mode", "remaining_tile_count", "expected_shapes"),
    [("auto", 100, []), ("auto", 10**5, [(256, 256)]), ("never", 10**5, [])],
)
def test_compilation_starts_only_past_break_even(
    monkeypatch, mode, remaining_tile_count, expected_shapes
):
    monkeypatch.setenv("ALROUND_COMPILE", mode)
    monkeypatch.setattr(compilation.DeviceTimer, "wait_for_seconds", lambda _: 0.1)
    compiled, score_sum = run_fake_network("eager", 6, remaining_tile_count)
    assert (compiled.compiled_shapes, compiled.failure, score_sum) == (expected_shapes, None, 24)


@pytest.mark.parametrize("variable", ["ALROUND_COMPILE", "ALROUND_DEVICE"])
def test_unknown_environment_value_raises_input_error(monkeypatch, variable):
    monkeypatch.setenv(variable, "yes")
    with pytest.raises(InputError, match=f"{variable} is 'yes'"):
        CompiledForward(compute_fake_outputs, select_hardware().device)


def test_very_dense_grids_are_not_compiled(monkeypatch):
    monkeypatch.setenv("ALROUND_COMPILE", "always")
    compiled, score_sum = run_fake_network(fail_to_compile, 1, decoder_token_count=(32 * 64) ** 2)
    assert ("too large a graph" in compiled.failure, score_sum) == (True, 4)
