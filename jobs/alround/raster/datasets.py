"""Opens rasters with GDAL, and distinguishes a bad file, a storage failure and a changed file."""

import logging
import re
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.session import DummySession

from alround.core.scenes import RejectedScene, SceneSource
from alround.errors import NotFoundError, StaleInputError
from alround.raster import gdal_opener
from alround.raster.reader_process import suspend_read_timeout

T = TypeVar("T")

# Restricted by content, not by suffix: a VRT named x.tif could direct GDAL to any file or host.
ALLOWED_DRIVERS = ["GTiff", "JP2OpenJPEG", "JPEG", "PNG", "WEBP", "BMP"]
GDAL_OPTIONS = {
    "GDAL_CACHEMAX": 256 << 20,
    # This optimisation reads a truncated PNG without an error.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    # GDAL's worker threads lack `gdal_opener.CONTEXT`, so they could not read a remote file.
    "GDAL_NUM_THREADS": 1,
}
BLOCK_BYTES = 1 << 20

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
logging.getLogger("rasterio").setLevel(logging.CRITICAL)


def apply_to_datasets(
    source: SceneSource,
    function: Callable[[list[Any]], T],
    block_bytes: int = BLOCK_BYTES,
    *,
    reads_crs: bool = True,
) -> T | RejectedScene:
    """Return `function(datasets)`, with one open dataset per asset of `source`.

    A GDAL error or a ValueError rejects the scene. `block_bytes` is the size of remote requests.
    Without `reads_crs`, no dataset has a CRS, and opening one takes half the time.
    """
    if not all(version.files[0].size for version in source.asset_versions):
        return RejectedScene(source.name, "cannot be read: it is empty or not a regular file")
    result: T | RejectedScene
    try:
        result = gdal_opener.CONTEXT.copy().run(
            _open_and_apply, source, function, block_bytes, reads_crs
        )
    except (RasterioError, CPLE_BaseError) as error:
        result = RejectedScene(source.name, f"cannot be read: {_format_gdal_error(error, source)}")
    except (ValueError, NotFoundError) as error:
        result = RejectedScene(source.name, str(error))
    # Checked after the read, so that new content is never cached under the old version's key.
    _check_unchanged(source)
    return result


def _open_and_apply(
    source: SceneSource, function: Callable[[list[Any]], T], block_bytes: int, reads_crs: bool
) -> T:
    versions = [version.drop_rpc_files() for version in source.asset_versions]
    has_sidecars = any(len(version.files) > 1 for version in versions)
    # By default GDAL lists the directory on every open, to search for sidecars.
    readdir_mode = "TRUE" if has_sidecars else "EMPTY_DIR"
    with ExitStack() as stack:
        stack.enter_context(
            rasterio.Env(DummySession(), GDAL_DISABLE_READDIR_ON_OPEN=readdir_mode, **GDAL_OPTIONS)
        )
        datasets = []
        for asset, version in zip(source.assets, versions, strict=True):
            if asset.is_remote:
                registration = gdal_opener.register_remote_files(asset, version, block_bytes)
                paths = stack.enter_context(registration)
            else:
                paths = {location.name: location.uri for location in version.get_locations(asset)}
            dataset = _RestrictedDataset(
                *paths.values(), has_sidecars=has_sidecars, reads_crs=reads_crs
            )
            datasets.append(stack.enter_context(dataset))
        return function(datasets)


def _check_unchanged(source: SceneSource) -> None:
    for asset, version in zip(source.assets, source.asset_versions, strict=True):
        for file, location in zip(version.files, version.get_locations(asset), strict=True):
            with suspend_read_timeout():
                size_and_version = location.stat()
            if size_and_version != (file.size, file.version):
                raise StaleInputError(
                    f"{location}: has changed or been deleted since the round started"
                )


class _RestrictedDataset(rasterio.DatasetReader):  # type: ignore[misc]
    """Prevents GDAL from opening mask and overview files, for which it would allow any driver."""

    def __init__(
        self, path: str, *sidecar_paths: str, has_sidecars: bool, reads_crs: bool = True
    ) -> None:
        self._reads_crs = reads_crs
        mask_path = next((name for name in sidecar_paths if name.lower().endswith(".msk")), None)
        self._mask_dataset = (
            _RestrictedDataset(mask_path, has_sidecars=has_sidecars) if mask_path else None
        )
        # rasterio would otherwise parse '?', '#' and '!' in a file name as URL syntax.
        unparsed_path = rasterio._path._UnparsedPath(path)
        self._original_transform = None
        open_options = {}
        if has_sidecars:
            open_options["OVERVIEW_LEVEL"] = "NONE"
            # That option corrupts the transform of a file that has none, so it is read first.
            with rasterio.DatasetReader(unparsed_path, driver=ALLOWED_DRIVERS) as dataset:
                self._original_transform = dataset.read_transform()
        super().__init__(unparsed_path, driver=ALLOWED_DRIVERS, **open_options)
        if self.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
            self.close()
            raise ValueError("OVERVIEW_FILE tag refers to another file, which is not allowed")

    def read_crs(self) -> Any:
        return super().read_crs() if self._reads_crs else None

    def read_transform(self) -> Any:
        return self._original_transform or super().read_transform()

    def read_masks(self, band: int, **read_options: Any) -> Any:
        if self._mask_dataset:
            return self._mask_dataset.read(1, **read_options)
        return super().read_masks(band, **read_options)

    def close(self) -> None:
        if self._mask_dataset:
            self._mask_dataset.close()
        super().close()


def _format_gdal_error(error: BaseException, source: SceneSource) -> str:
    """Return the root cause's message, with the asset's name in place of its virtual path."""
    while error.__cause__:
        error = error.__cause__
    message = str(error).partition(" (this error can be turned")[0]
    return re.sub(r"(/vsi\S+/)?[0-9a-f]{32}(\.\w+)?", lambda _: source.assets[0].name, message)
