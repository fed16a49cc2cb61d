"""The entrypoint on Kubernetes: runs one round on the surrounding Ray, or checks for its labels."""

import os
import sys
from pathlib import Path

from alround.core.progress import Progress
from alround.core.resources import Capacity, CpuWorkerGroup
from alround.errors import AlroundError
from alround.executor.local_executor import LocalExecutor
from alround.executor.ray_executor import RayExecutor
from alround.reporting.campaign import build_round_result
from alround.reporting.kubernetes_status import StatusReporter
from alround.reporting.progress import ConsoleProgress
from alround.reporting.summary import format_round_summary
from alround.workflows.context import RoundContext
from alround.workflows.label_check import check_labels
from alround.workflows.process import run_as_command
from alround.workflows.round import run_round
from alround_specs.launch import FINAL_STAGE, LABEL_CHECK_ARGUMENT, LAUNCH_VARIABLE, Launch
from alround_specs.status import MAX_MESSAGE_LENGTH

# Kubelet reports the last 2,048 bytes of the log, and a message's first line matters most.
MAX_LABEL_CHECK_MESSAGE_LENGTH = 1500


def create_executor(launch: Launch, address: str) -> RayExecutor:
    """Return the executor for the cluster that `launch` describes."""
    capacity = cpu_workers = None
    if launch.actors:
        capacity = Capacity(launch.actors, launch.cpus, launch.gpus, launch.memory_bytes)
    if launch.cpu_workers is not None:
        cpu_workers = CpuWorkerGroup(launch.cpu_workers, launch.cpu_worker_cpus)
    return RayExecutor(address, capacity, cpu_workers)


def run_label_check(launch: Launch) -> None:
    """Exit with code 3 unless the round's labels have returned. Uses neither Ray nor Kubernetes."""
    try:
        check_labels(RoundContext(launch.name, launch.spec, Path("/"), LocalExecutor(), Progress()))
    except AlroundError as error:
        error.args = (str(error)[:MAX_LABEL_CHECK_MESSAGE_LENGTH],)
        raise


def run_driver(launch: Launch) -> None:
    """Run the round, and report to its ALRound."""
    with (
        StatusReporter(launch) as report_status,
        create_executor(launch, os.environ.get("RAY_ADDRESS", "auto")) as executor,
    ):
        executor.reserve_workers(launch.min_workers)
        progress = ConsoleProgress(report_status)
        context = RoundContext(launch.name, launch.spec, Path("/"), executor, progress)
        try:
            manifest, already_published = run_round(context)
        except AlroundError as error:
            report_status(exit_code=error.exit_code, error=str(error)[:MAX_MESSAGE_LENGTH])
            raise
        tile_count = manifest.counts["tiles"] + manifest.tiles_empty
        result = build_round_result(manifest, context.project.read_log())
        tile_counts = {"tiles_done": tile_count, "tiles_total": tile_count}
        report_status(stage=FINAL_STAGE, **tile_counts, **dict(result))
    print(format_round_summary(manifest, context.round_directory, already_published))


def main() -> None:
    run = run_label_check if LABEL_CHECK_ARGUMENT in sys.argv else run_driver
    run(Launch.decode(os.environ[LAUNCH_VARIABLE]))


if __name__ == "__main__":
    run_as_command(main)
