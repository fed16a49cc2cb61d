"""Executors that run in this process, and imitate what a cluster may do."""

from alround.executor.local_executor import LocalExecutor


class ReversedExecutor(LocalExecutor):
    """Runs a pass's last partition first, as a cluster may."""

    def map(self, task, partitions):
        return reversed([task(partition) for partition in reversed(list(partitions))])
