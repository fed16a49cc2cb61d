"""Containers that run no process. The test decides when and how each one ends."""

from collections import Counter

from tests.support.kuberay.kubelet import SubmitterContainer


class ScriptedContainer:
    def __init__(self):
        self.is_stopped = False
        self._result = None

    @property
    def is_running(self):
        return not (self.is_stopped or self._result)

    def exit(self, exit_code, log=""):
        self._result = exit_code, log

    def poll(self):
        return self._result

    def stop(self):
        self.is_stopped = True


class ScriptedHead(ScriptedContainer):
    def __init__(self):
        super().__init__()
        self.requested_worker_count = 0
        self.jobs = {}
        self._pending_fetch_counts = Counter()

    @property
    def has_running_driver(self):
        return self.is_running and any(job["status"] == "RUNNING" for job in self.jobs.values())

    def fetch_job(self, job_name):
        """A job is pending for its first two fetches: the submitter's, and then KubeRay's."""
        job = self.jobs.get(job_name)
        if job and job["status"] == "PENDING":
            self._pending_fetch_counts[job_name] += 1
            if self._pending_fetch_counts[job_name] == 2:
                self.jobs[job_name] = job | {"status": "RUNNING"}
        return job

    def count_requested_workers(self):
        return self.requested_worker_count if self.has_running_driver else 0

    def exit_driver(self, exit_code):
        message = f"Job entrypoint command failed with exit code {exit_code}, last available logs:"
        job_name = list(self.jobs)[-1]
        self.jobs[job_name] = {"status": "FAILED" if exit_code else "SUCCEEDED", "message": message}


class ScriptedRuntime:
    """`heads` and `commands` hold every container that was started, in order."""

    def __init__(self):
        self.heads = []
        self.commands = []

    def start_head(self, pod, environment):
        self.heads.append(ScriptedHead())
        return self.heads[-1]

    def start_worker(self, pod, environment, head):
        return ScriptedContainer()

    def start_submitter(self, pod, environment, head):
        job_name = pod["metadata"]["labels"]["job-name"]
        head.jobs.setdefault(job_name, {"status": "PENDING", "message": "Job has been submitted."})
        return SubmitterContainer(head, job_name)

    def start_command(self, pod, environment):
        self.commands.append(ScriptedContainer())
        return self.commands[-1]
