import numpy as np
import torch

from alround.detectors.probe.mlp import compute_softmax, fit_mlp

STEP_COUNT = 20
LEARNING_RATE = 0.01
WEIGHT_DECAY = 1


def fit_with_numpy(batches):
    rng = np.random.default_rng(1)
    return fit_mlp(batches, STEP_COUNT, (5, 6, 3), LEARNING_RATE, WEIGHT_DECAY, rng)


def fit_with_torch(initial_parameters, batches):
    parameters = [torch.tensor(values, requires_grad=True) for values in initial_parameters]
    hidden_weight, hidden_bias, output_weight, output_bias = parameters
    optimiser = torch.optim.AdamW(parameters, LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEP_COUNT)
    for inputs, targets in batches:
        hidden = (torch.tensor(inputs) @ hidden_weight + hidden_bias).relu()
        logits = hidden @ output_weight + output_bias
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, torch.tensor(targets)).backward()
        optimiser.step()
        schedule.step()
    return [parameter.detach().numpy() for parameter in parameters]


def test_fit_mlp_matches_torch_adamw():
    rng = np.random.default_rng(0)
    batches = [
        (
            rng.normal(size=(8, 5)).astype(np.float32),
            compute_softmax(rng.normal(size=(8, 3))).astype(np.float32),
        )
        for _ in range(STEP_COUNT)
    ]
    initial_parameters = fit_with_numpy([])
    expected_parameters = fit_with_torch(initial_parameters, batches)
    for actual, expected in zip(fit_with_numpy(batches), expected_parameters, strict=True):
        assert np.abs(actual - expected).max() < 1e-4
