"""Runs the operator's executor on several Ray nodes, and writes its observations as JSON.

It has its own process, because Ray reads its settings once, when it is imported.
"""

import json
import os
import sys
import time
from contextlib import closing
from itertools import count, islice
from pathlib import Path

from alround.errors import InputError
from alround.job import create_executor
from alround_operator.controllers.round.cluster import build_cluster_spec, build_launch
from testkit.ray_cluster import run_local_cluster
from testkit.servers import wait_until
from tests.support.operator_factories import make_round

COMPUTE = {"headCpus": 1, "cpusPerWorker": 1, "cpuWorkers": 2, "cpuWorkerCpus": 1}
# Too large for Ray to send inline, so it is lost with its node.
STORED_RESULT_BYTES = 200 << 10


def get_raylet_pid(index):
    time.sleep(0.02)
    return index, os.getppid(), bytes(STORED_RESULT_BYTES)


def report_world_size(report_steps, has_gpu):
    import ray.train

    report_steps(ray.train.get_context().get_world_size())


class ReportingWorker:
    def __init__(self, resources):
        import ray

        self.memory_bytes = ray.get_runtime_context().get_assigned_resources().get("memory")

    def process(self, request):
        time.sleep(0.02)
        yield os.getppid(), self.memory_bytes


class Scenario:
    def __init__(self, cluster, executor, autoscaler, directory):
        self.cluster = cluster
        self.executor = executor
        self.autoscaler = autoscaler
        self.directory = directory

    def observe_small_map(self):
        """Its tasks are queued, and it lasts longer than the interval between placements."""
        results = self.executor.map(get_raylet_pid, range(100))
        return {"small_launches": [self.autoscaler.plan_scaling()[0] for _ in results]}

    def observe_large_map(self):
        """The CPU workers are pending at first. They join, and then one is killed."""
        gpu_pid = self.autoscaler.start_node("workers")
        results = self.executor.map(get_raylet_pid, range(1_000_000))
        indices, pids = [], []

        def consume_until(condition):
            def consume_and_evaluate():
                for index, pid, _ in islice(results, 10):
                    indices.append(index)
                    pids.append(pid)
                return condition()

            return wait_until(consume_and_evaluate)

        launches = consume_until(lambda: self.autoscaler.plan_scaling()[0])
        cpu_pids = [self.autoscaler.start_node("cpu-workers") for _ in range(2)]
        consume_until(lambda: set(cpu_pids) <= set(pids))
        busy_plan = self.autoscaler.plan_scaling()
        self.cluster.kill_node(cpu_pids[0])
        minimum_count = len(indices) + 50
        consume_until(lambda: len(indices) > minimum_count)
        replacement = consume_until(lambda: self.autoscaler.plan_scaling()[0])
        results.close()
        wait_until(lambda: "cpu-workers" in self.autoscaler.plan_scaling()[1])
        return {
            "large_launches": launches,
            "busy_plan": busy_plan,
            "replacement_launches": replacement,
            "final_plan": self.autoscaler.plan_scaling(),
            "indices": indices,
            "pids": pids,
            "cpu_pids": cpu_pids,
            "gpu_pid": gpu_pid,
        }

    def observe_slow_task(self, result_bytes, last_index):
        """Return how many partitions of an endless map are read while the first task is running.

        That task ends half a second after the task at `last_index`.
        """
        marker = self.directory / f"marker-{result_bytes}"

        def block_first(index):
            if index == last_index:
                marker.touch()
            elif index == 0:
                while not marker.exists():
                    time.sleep(0.05)
                time.sleep(0.5)
            return bytes(result_bytes)

        partitions = count()
        next(self.executor.map(block_first, partitions))
        return next(partitions)

    def observe_errors(self):
        """Return the results, and then the error, of a map whose later error occurs first."""

        def fail_from_second(index):
            time.sleep(0.3 * (index < 2))
            if index:
                raise InputError(f"partition {index}")
            return index

        outcomes = []
        try:
            for result in self.executor.map(fail_from_second, range(4)):
                outcomes.append(result)
        except InputError as error:
            outcomes.append(str(error))
        return outcomes

    def observe_cpu_actors(self):
        """Three actors are planned. The head, one worker and one CPU worker are running."""
        launch = build_launch(make_round(compute=COMPUTE | {"gpusPerWorker": 0}))
        executor = create_executor(launch, self.cluster.address)
        memory_by_pid = {}
        with closing(executor.stream(ReportingWorker, range(3000), lambda *_: None)) as events:
            for pid, memory_bytes in events:
                memory_by_pid[pid] = memory_bytes
                if len(memory_by_pid) == 2:
                    break
            launches = wait_until(lambda: self.autoscaler.plan_scaling()[0])
        return {"actor_memory": list(memory_by_pid.items()), "actor_launches": launches}

    def observe_training(self, cpu_worker_pid):
        """Three workers are planned, and there are nodes for two: the head and one worker."""
        self.cluster.kill_node(cpu_worker_pid)
        launch = build_launch(make_round(compute=COMPUTE | {"gpusPerWorker": 0}))
        world_sizes = []
        create_executor(launch, self.cluster.address).train(
            report_world_size, 3, world_sizes.append, None
        )
        return {"training_world_sizes": world_sizes}

    def observe_reserved_workers(self):
        """Two workers are reserved, of which one starts. The other's pod then times out."""
        from tests.support.autoscaler import Autoscaler

        for raylet_pid in list(self.cluster.raylet_pids):
            self.cluster.kill_node(raylet_pid)
        round = make_round(
            compute=COMPUTE | {"workers": 3, "minWorkers": 2, "fallbackWorkerPod": {}}
        )
        autoscaler = Autoscaler(self.cluster, build_cluster_spec(round, "account", "2.61.0"))

        def wait_for_launches(node_count):
            """Return the first plan that starts `node_count` nodes."""
            return wait_until(
                lambda: sum((plan := autoscaler.plan_scaling(0))[0].values()) == node_count and plan
            )

        wait_until(lambda: autoscaler.plan_scaling(0) == ({}, []))  # until the nodes are dead
        self.executor.reserve_workers(build_launch(round).min_workers)
        plans = [wait_for_launches(2)]
        autoscaler.start_node("workers")
        plans.append(wait_for_launches(1))
        autoscaler.time_out_allocation("workers")
        return {"reservation_plans": [*plans, wait_for_launches(1)]}


def main(output_path):
    round = make_round(compute=COMPUTE)
    os.environ["RAY_enable_autoscaler_v2"] = "1"  # noqa: SIM112 (the default under KubeRay)
    with (
        run_local_cluster(cpu_worker_count=0) as cluster,
        create_executor(build_launch(round), cluster.address) as executor,
    ):
        from tests.support.autoscaler import Autoscaler

        autoscaler = Autoscaler(cluster, build_cluster_spec(round, "account", "2.61.0"))
        scenario = Scenario(cluster, executor, autoscaler, output_path.parent)
        observations = scenario.observe_small_map() | scenario.observe_large_map()
        observations |= {
            "small_result_window": scenario.observe_slow_task(result_bytes=1, last_index=127),
            "large_result_window": scenario.observe_slow_task(result_bytes=4 << 20, last_index=8),
            "outcomes": scenario.observe_errors(),
            **scenario.observe_cpu_actors(),
        }
        observations |= scenario.observe_training(observations["cpu_pids"][1])
        observations |= scenario.observe_reserved_workers()
    output_path.write_text(json.dumps(observations))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
