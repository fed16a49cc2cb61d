"""What the model actors of one stage ran on, and how long they took."""

from collections import Counter
from dataclasses import dataclass, field

from alround.core.manifest import InferenceRecord


@dataclass
class InferenceUsage:
    devices: set[str] = field(default_factory=set)  # such as "NVIDIA L4"
    precisions: set[str] = field(default_factory=set)
    tile_count: int = 0
    elapsed_seconds: float = 0  # on the driver, including the wait for workers
    gpu_seconds: float = 0  # for which actors held a GPU, busy or not
    step_seconds: dict[str, float] = field(default_factory=dict)  # summed over the actors
    compiled_shapes: set[tuple[int, int]] = field(default_factory=set)
    compile_failures: set[str] = field(default_factory=set)

    def add(self, other: "InferenceUsage") -> None:
        self.devices |= other.devices
        self.precisions |= other.precisions
        self.tile_count += other.tile_count
        self.elapsed_seconds += other.elapsed_seconds
        self.gpu_seconds += other.gpu_seconds
        totals = Counter(self.step_seconds)
        totals.update(other.step_seconds)
        self.step_seconds = dict(totals)
        self.compiled_shapes |= other.compiled_shapes
        self.compile_failures |= other.compile_failures

    def to_record(self) -> InferenceRecord:
        return InferenceRecord(
            devices=sorted(self.devices),
            precisions=sorted(self.precisions),
            tiles=self.tile_count,
            tiles_per_second=round(self.tile_count / self.elapsed_seconds, 3),
            gpu_seconds=round(self.gpu_seconds, 2),
            step_seconds={step: round(total, 3) for step, total in self.step_seconds.items()},
            compiled_shapes=sorted(self.compiled_shapes),
            compile_failures=sorted(self.compile_failures),
        )
