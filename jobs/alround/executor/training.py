"""Runs a training task on a group of Ray Train workers."""

import os
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from typing import Any

from alround.core.resources import Capacity
from alround.errors import AlroundError
from alround.executor.interface import TrainingTask
from alround.executor.nodes import build_label_selector
from alround_specs.launch import MODEL_ROLE, TASK_ROLE

MAX_GROUP_FAILURES = 2
# Each is a minute in which the group's resources could not be reserved.
MAX_START_TIMEOUTS = 30


def run_training_group(
    task: TrainingTask, group: Capacity, report_steps: Callable[[int], None], *, is_embedded: bool
) -> None:
    """Run `task` on a group of workers, and pass the steps they report to `report_steps`.

    On a cluster, the group has as many of `group.actor_count` workers as there are nodes for. It
    restarts from the task's checkpoint when that number changes.
    """
    import ray
    from ray import train
    from ray.train.torch import TorchTrainer
    from ray.train.v2.api.config import FailureConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
    from ray.util.queue import Empty, Queue

    # Not on a node that scales, which the queue would keep running.
    queue_selector = build_label_selector(MODEL_ROLE, TASK_ROLE)
    events = Queue(actor_options={"num_cpus": 0, "label_selector": queue_selector})
    resources = {"CPU": group.cpus_per_actor, "GPU": group.gpus_per_actor}
    if group.bytes_per_actor:
        resources["memory"] = group.bytes_per_actor
    has_gpu = bool(group.gpus_per_actor)
    is_elastic = not is_embedded and group.actor_count > 1
    with tempfile.TemporaryDirectory(prefix="alround-", ignore_cleanup_errors=True) as directory:
        # TorchTrainer's rendezvous listens on every interface. On one machine a file suffices.
        trainer_class = DataParallelTrainer if is_embedded else TorchTrainer
        use_file_rendezvous = is_embedded and group.actor_count > 1
        trainer = trainer_class(
            _run_worker,
            train_loop_config={
                "task": ray.put(task),
                "events": events,
                "thread_count": group.cpus_per_actor,
                "has_gpu": has_gpu,
                "rendezvous": f"file://{directory}/group" if use_file_rendezvous else None,
            },
            scaling_config=ScalingConfig(
                num_workers=(1, group.actor_count) if is_elastic else group.actor_count,
                use_gpu=has_gpu,
                resources_per_worker=resources,
                label_selector=build_label_selector(TASK_ROLE),
            ),
            run_config=train.RunConfig(
                storage_path=directory,
                failure_config=FailureConfig(
                    max_failures=MAX_GROUP_FAILURES, controller_failure_limit=MAX_START_TIMEOUTS
                ),
            ),
        )
        outcome: Future[object] = Future()
        Thread(target=_fit_trainer, args=(trainer, outcome), daemon=True).start()
        reported_count = 0
        try:
            while not (outcome.done() and events.empty()):
                with suppress(Empty):
                    if isinstance(event := events.get(timeout=0.2), AlroundError):
                        raise event
                    if event > reported_count:  # a restarted group repeats some steps
                        report_steps(event - reported_count)
                        reported_count = event
        finally:
            # Ray Train cannot be cancelled. Without the queue, workers stop at their next step.
            if ray.is_initialized():
                events.shutdown(force=True)
        if error := outcome.exception():
            raise AlroundError(f"training failed. Run again to resume. {error}") from error


def _fit_trainer(trainer: Any, outcome: "Future[object]") -> None:
    try:
        outcome.set_result(trainer.fit())
    except Exception as error:
        outcome.set_exception(error)


def _run_worker(config: dict[str, Any]) -> None:
    import ray
    import torch
    from ray.train.torch import get_device

    try:
        config["events"].size()
    except ray.exceptions.RayActorError:  # the driver has stopped, and Ray Train is retrying
        return
    device = get_device()
    torch.set_num_threads(config["thread_count"])
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if config["rendezvous"]:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        train_context = ray.train.get_context()
        torch.distributed.init_process_group(
            init_method=config["rendezvous"],
            backend="nccl" if device.type == "cuda" else "gloo",
            rank=train_context.get_world_rank(),
            world_size=train_context.get_world_size(),
        )
    task = ray.get(config["task"])
    finished_count = 0

    def report_steps(step_count: int) -> None:
        nonlocal finished_count
        finished_count += step_count
        config["events"].put(finished_count)

    try:
        task(report_steps, config["has_gpu"])
    except AlroundError as error:  # not raised, since a retry cannot fix it
        config["events"].put(error)
