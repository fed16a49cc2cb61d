"""Operates on the ALRounds of one namespace, as a user does with kubectl."""

import json
from dataclasses import dataclass

from alround_operator.controllers.round.resource import POD_KIND, RAY_JOB_KIND
from testkit.control_plane import ControlPlane
from testkit.servers import wait_until
from tests.support.operator_factories import make_round_manifest

SERVER_DRY_RUN_FLAGS = ["--dry-run=server", "--validate=strict"]


@dataclass
class NamespaceClient:
    control_plane: ControlPlane
    name: str

    def run_kubectl(self, *arguments):
        return self.control_plane.run_kubectl("-n", self.name, *arguments)

    def apply_manifests(self, *manifests):
        self.control_plane.apply_manifests(self.name, *manifests)

    def validate_manifests(self, *manifests):
        """Raise `CommandError` if the API server would reject any of `manifests`."""
        self.control_plane.apply_manifests(self.name, *manifests, flags=SERVER_DRY_RUN_FLAGS)

    def apply_round(self, name="one", **spec_fields):
        self.apply_manifests(make_round_manifest(name, **spec_fields))

    def get_round(self, name="one"):
        return json.loads(self.run_kubectl("get", "alround", name, "-o", "json"))

    def get_status(self, name="one"):
        return self.get_round(name)["status"]

    def wait_for_reason(self, reason, name="one", timeout_seconds=30):
        """Return the round's status once it has `reason` at the current generation."""

        def get_matching_status():
            resource = self.get_round(name)
            status = resource["status"]
            is_current = status["observedGeneration"] == resource["metadata"]["generation"]
            return status if is_current and status.get("reason") == reason else None

        try:
            return wait_until(get_matching_status, timeout_seconds)
        except TimeoutError:
            message = f"round {name} did not reach reason {reason}: {self.get_status(name)}"
            raise AssertionError(message) from None

    def list_jobs(self):
        """Return the namespace's RayJobs by name."""
        jobs = self.control_plane.client.iter_objects(RAY_JOB_KIND, self.name)
        return {job["metadata"]["name"]: job for job in jobs}

    def patch_status(self, kind, name, /, **status):
        patch = json.dumps({"status": status})
        self.run_kubectl("patch", kind, name, "--subresource=status", "--type=merge", "-p", patch)

    def wait_for_ray_job(self, name="one"):
        """Let the round's label check succeed, if it has one. Return its RayJob's name."""

        def is_starting():
            status = self.get_status(name)
            if status.get("reason") == "CheckingLabels":
                selector = f"job-name={status['labelCheckJob']}"
                for pod in self.control_plane.client.list_cached_objects(
                    POD_KIND, self.name, selector
                ):
                    self.patch_status("pod", pod["metadata"]["name"], phase="Succeeded")
            return status.get("reason") == "Starting"

        wait_until(is_starting)
        return self.wait_for_reason("Starting", name)["rayJob"]

    def finish_job(self, name="one", exit_code=0):
        """Set the final status of the round's RayJob as KubeRay would. Return the RayJob's name."""
        job_name = self.wait_for_ray_job(name)
        status = {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}
        if exit_code:
            message = (
                f"Job entrypoint command failed with exit code {exit_code}, "
                "last available logs:\nlast log line"
            )
            status = {"jobDeploymentStatus": "Failed", "jobStatus": "FAILED", "message": message}
        self.patch_status("rayjob", job_name, **status)
        return job_name


def get_true_conditions(status):
    return {
        condition["type"] for condition in status["conditions"] if condition["status"] == "True"
    }
