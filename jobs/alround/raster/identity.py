"""A digest of a scene's pixels that does not depend on its name, its file or the spec."""

from typing import Any

from alround.core.scenes import RejectedScene, SceneSource
from alround.hashing import hash_bytes, hash_values
from alround.raster.datasets import apply_to_datasets
from alround.raster.reader_process import reset_read_timeout
from alround.raster.sampling import get_sampling_block_bytes, sample_windows

MAX_BANDS = 3
OVERVIEW_SIDE_PX = 1024


def read_pixel_digest(source: SceneSource) -> str | RejectedScene:
    """Return the digest. Projects store it, so its definition must never change."""
    return apply_to_datasets(
        source, _hash_pixels, get_sampling_block_bytes(source), reads_crs=False
    )


def _hash_pixels(datasets: list[Any]) -> str:
    dataset = datasets[0]
    bands = list(range(1, min(dataset.count, MAX_BANDS) + 1))
    digests = []
    for window in sample_windows(dataset):
        reset_read_timeout()
        digests.append(hash_bytes(dataset.read(bands, window=window).tobytes()))
    if len(digests) > 1 and len(set(digests)) == 1:  # the windows missed a thin strip of data
        overview = dataset.read(1, out_shape=(OVERVIEW_SIDE_PX, OVERVIEW_SIDE_PX))
        digests.append(hash_bytes(overview.tobytes()))
    return hash_values(digests)
