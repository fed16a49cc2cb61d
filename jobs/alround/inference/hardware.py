"""Selects the device, the precision and the batch parameters. None of them changes a result
beyond rounding.
"""

import os
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from alround.errors import AlroundError, InputError
from alround.inference.shapes import Shape

# For tests and benchmarks, in which Ray counts GPUs that do not exist.
DEVICE_VARIABLE = "ALROUND_DEVICE"
# The oldest NVIDIA driver series that runs each major version of CUDA.
MIN_DRIVER_VERSIONS = {"12": 525, "13": 580}

FULL_TILE_PIXELS = 1024 * 1024
# Each default prompt grid decodes this many tokens of a full tile.
FULL_TILE_DECODER_TOKENS = 65_536
# Device memory to allow for each full tile: eager execution and a CUDA graph allocate separately.
FULL_TILE_BYTES = 3 << 30
MAX_FULL_TILES = 8
MAX_BATCH_TILES = 64
CPU_DECODER_TOKENS = 4096


class Hardware(NamedTuple):
    device: torch.device
    dtype: torch.dtype

    @property
    def device_name(self) -> str:
        is_cuda = self.device.type == "cuda"
        return torch.cuda.get_device_name(self.device) if is_cuda else self.device.type

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")


@dataclass(frozen=True)
class BatchParameters:
    pixel_count: int  # padded input pixels in a batch, which holds at least one tile
    decoder_token_count: int  # window tokens that SAM2 decodes at once
    # True: tiles are padded to a few shapes, and no operation reads a value from the device.
    # False: tiles keep their shapes, and prompts that cannot give a proposal are not decoded.
    static_shapes: bool

    def get_tile_count(self, padded_shape: Shape) -> int:
        """Return the batch size for `padded_shape`: a power of two, so that it divides a shard."""
        limit = min(
            max(1, self.pixel_count // (padded_shape[0] * padded_shape[1])), MAX_BATCH_TILES
        )
        return 1 << (limit.bit_length() - 1)

    def halve_memory(self) -> "BatchParameters":
        """Return parameters that need half the memory, or equal ones if there are none."""
        return replace(
            self,
            pixel_count=self.pixel_count // 2 if self.pixel_count > FULL_TILE_PIXELS else 0,
            decoder_token_count=max(self.decoder_token_count // 2, CPU_DECODER_TOKENS),
        )


# One tile, and as many tokens as stay in a core's cache.
CPU_PARAMETERS = BatchParameters(0, CPU_DECODER_TOKENS, static_shapes=False)


def compute_gpu_parameters(memory_bytes: int) -> BatchParameters:
    """Return the batch parameters for a GPU with `memory_bytes` of memory."""
    tile_count = min(max(1, memory_bytes // FULL_TILE_BYTES), MAX_FULL_TILES)
    return BatchParameters(
        tile_count * FULL_TILE_PIXELS, tile_count * FULL_TILE_DECODER_TOKENS, static_shapes=True
    )


def select_batch_parameters(device: torch.device) -> BatchParameters:
    """Return the batch parameters that suit `device`."""
    if device.type != "cuda":
        return CPU_PARAMETERS
    return compute_gpu_parameters(torch.cuda.get_device_properties(device).total_memory)


def select_hardware(*, gpu_required: bool = False) -> Hardware:
    """Return CUDA if it is available and otherwise the CPU, in the device's fastest precision.

    With `gpu_required`, raises `AlroundError` instead of returning the CPU.
    """
    requested_device = os.environ.get(DEVICE_VARIABLE, "")
    if requested_device not in ("", "cpu"):
        raise InputError(f"{DEVICE_VARIABLE} is {requested_device!r}. Set it to cpu, or unset it.")
    if not requested_device and (gpu_required or torch.cuda.is_available()):
        _validate_cuda()
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return Hardware(torch.device("cuda"), torch.bfloat16 if has_bfloat16 else torch.float16)
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return Hardware(torch.device("cpu"), torch.bfloat16 if has_bfloat16 else torch.float32)


def _validate_cuda() -> None:
    """Run one kernel, since `is_available` is true for a GPU that this build has no code for."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises the latter
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise AlroundError(
            f"a worker has a GPU that CUDA cannot use ({cause}). {_describe_requirements()} "
            "To compute on CPUs, set spec.compute.gpusPerWorker to 0 or, outside Kubernetes, "
            "CUDA_VISIBLE_DEVICES to the empty string."
        ) from error


def _describe_requirements() -> str:
    cuda_version = torch.version.cuda
    if cuda_version is None:
        return f"PyTorch {torch.__version__} is built without CUDA: install a CUDA build."
    driver_version = MIN_DRIVER_VERSIONS.get(cuda_version.partition(".")[0])
    driver = f"{driver_version} or later" if driver_version else "for that version"
    architectures = torch._C._cuda_getArchFlags()
    return (
        f"PyTorch {torch.__version__} is built for CUDA {cuda_version}. It needs NVIDIA driver "
        f"{driver}, with libcuda.so.1 on the library path, and one of these GPU architectures: "
        f"{architectures}."
    )
