"""The storage side of fine-tuning: what one worker of the training group reads and writes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from alround.arrays import Array
from alround.core.scenes import Tile
from alround.filesystem.location import Location
from alround.geometry.instances import Instances
from alround.inference.config import FineTuningConfig
from alround.store.detectors import read_detector, to_safetensors


@dataclass(frozen=True)
class FineTuningTask:
    """Resumes from `checkpoint`, or else from `start`, or else from the pretrained model."""

    config: FineTuningConfig
    labelled_tiles: Sequence[tuple[Tile, Instances, Array]]  # tile, labels, ignored xyxy
    start: Location | None
    checkpoint: Location
    result: Location

    def __call__(self, report_steps: Callable[[int], None], has_gpu: bool) -> None:
        from alround.inference.fine_tuning import TrainingExample, fine_tune
        from alround.inference.hardware import select_hardware

        initial_file = self.checkpoint if self.checkpoint.is_file() else self.start
        tensors = fine_tune(
            self.config,
            select_hardware(gpu_required=has_gpu).device,
            [
                TrainingExample(partial(_read_rgb, tile), labels, ignored_xyxy)
                for tile, labels, ignored_xyxy in self.labelled_tiles
            ],
            read_detector(initial_file) if initial_file else {},
            lambda state: self.checkpoint.write(to_safetensors(state)),
            report_steps,
        )
        if tensors is not None:
            self.result.create(to_safetensors(tensors))
            self.checkpoint.delete()


def validate_gpu() -> None:
    """Raise an error that names the required driver if CUDA cannot use this worker's GPU."""
    from alround.inference.hardware import select_hardware

    select_hardware(gpu_required=True)


def _read_rgb(tile: Tile) -> Array:
    from alround.raster.tile_reader import read_tile_image

    return read_tile_image(tile).rgb
