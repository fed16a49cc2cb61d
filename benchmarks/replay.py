"""A precompute actor whose forward pass returns recorded outputs. It measures only the host."""

import numpy as np
import torch

from alround.compute.proposal_workers import ProposalWorker
from alround.inference.hardware import compute_gpu_parameters, select_hardware
from alround.inference.proposer import Proposer
from testkit.inference import build_requests

H100_PARAMETERS = compute_gpu_parameters(80 << 30)


def record_outputs(config, images, path):
    """Save the real model's outputs for `images` to the .npz file at `path`."""
    outputs = Proposer(config, select_hardware()).run(build_requests(images))
    np.savez(path, *map(np.concatenate, zip(*(output.arrays for output in outputs), strict=True)))


def build_replay_worker(recording_path):
    """Return a `ProposalWorker` subclass that replays a file from `record_outputs`."""

    class ReplayWorker(ProposalWorker):
        def load_model(self, hardware):
            recording = [torch.from_numpy(array) for array in np.load(recording_path).values()]

            class ReplayProposer(Proposer):
                def forward(self, tiles):
                    return [tensor[: len(tiles)] for tensor in recording]

            proposer = ReplayProposer(self._config, hardware, H100_PARAMETERS)
            # A GPU's copy engine moves staged tiles to the device, so that is not host time.
            proposer.runner.upload = lambda tiles, _: tiles
            return proposer

    return ReplayWorker
