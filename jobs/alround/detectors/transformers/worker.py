"""The actor that runs a fine-tuned detector, and caches its detections."""

from typing import TYPE_CHECKING

import pyarrow as pa

from alround.compute.inference_worker import InferenceWorker, ShardInputs, WorkerSetup
from alround.filesystem.location import Location
from alround.store.detections import DETECTION_SCHEMA, build_detection_table
from alround.store.detectors import read_detector

if TYPE_CHECKING:
    from alround.inference.batching import BatchOutput
    from alround.inference.detection_model import DetectionModel
    from alround.inference.hardware import Hardware


class DetectionWorker(InferenceWorker):
    schema = DETECTION_SCHEMA

    def __init__(self, setup: WorkerSetup, detector_file: Location) -> None:
        super().__init__(setup)
        self._detector_file = detector_file

    def load_model(self, hardware: "Hardware") -> "DetectionModel":
        from alround.inference.detection_model import DetectionModel

        return DetectionModel.from_tensors(read_detector(self._detector_file), hardware.device)

    def get_precision(self, hardware: "Hardware") -> str:
        return "float16" if hardware.device.type == "cuda" else "float32"

    def encode_batch(self, output: "BatchOutput", inputs: ShardInputs) -> pa.Table:
        from alround.inference.detection_model import convert_to_boxes

        return build_detection_table(output.keys, convert_to_boxes(output))
