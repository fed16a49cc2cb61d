"""Reads a raster's size, georeferencing and date from the file."""

from datetime import UTC, datetime
from typing import Any

from alround.core.scenes import RejectedScene, SceneSource
from alround.geometry.raster_header import RasterHeader
from alround.hashing import hash_bytes, hash_values
from alround.raster.bands import choose_bands
from alround.raster.datasets import apply_to_datasets
from alround.raster.georeferencing import read_georeferencing, read_rpc_sidecar
from alround.raster.orientation import get_orientation, get_oriented_size
from alround.raster.sampling import get_sampling_block_bytes, sample_windows


def read_header(source: SceneSource) -> RasterHeader | RejectedScene:
    """Return the scene's header. Reads pixels only to identify a scene that has no CRS."""
    return apply_to_datasets(
        source, lambda datasets: _build_header(datasets, source), get_sampling_block_bytes(source)
    )


def _build_header(datasets: list[Any], source: SceneSource) -> RasterHeader:
    dataset = datasets[0]
    bands = choose_bands(datasets, source)
    georeferencing = read_georeferencing(dataset)
    # Also with an RPC sidecar, so that a scene stored without the sidecar is still recognised.
    content = _hash_content(dataset, bands) if georeferencing.crs is None else None
    if georeferencing.transform is None:
        georeferencing = read_rpc_sidecar(source, dataset.shape)
    tags = dataset.tags()
    return RasterHeader(
        *get_oriented_size(dataset, get_orientation(dataset)),
        **georeferencing._asdict(),
        content=content,
        date=_parse_exif_date(tags.get("EXIF_DateTimeOriginal", "")),
        camera=tags.get("EXIF_Model", "").strip() or None,
    )


def _hash_content(dataset: Any, bands: tuple[int, ...]) -> str:
    samples = (dataset.read(bands, window=window) for window in sample_windows(dataset))
    return hash_values(dataset.shape, [hash_bytes(sample.tobytes()) for sample in samples])


def _parse_exif_date(text: str) -> datetime | None:
    try:
        return datetime.strptime(text, "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC)
    except ValueError:
        return None
