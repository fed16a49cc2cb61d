"""The parameters that the operator passes to the driver, in one environment variable."""

import base64
import zlib

from pydantic import BaseModel

from alround_specs.round import Spec

LAUNCH_VARIABLE = "ALROUND_LAUNCH"
LABEL_CHECK_ARGUMENT = "--check-labels"
TOKEN_VARIABLE = "LABEL_STUDIO_API_KEY"

# A Ray node label that reserves a worker group for model actors, or for tasks. A node without it
# runs both.
ROLE_LABEL = "alround.io/role"
MODEL_ROLE = "models"
TASK_ROLE = "tasks"
# A Ray resource of which each model worker has 1. Reserving it keeps that worker running.
WORKER_RESOURCE = "alround-worker"
# The driver's `status.stage` after the round is published.
FINAL_STAGE = "done"
# The memory allowance of a model actor that computes on CPUs.
BYTES_PER_ACTOR = 2 << 30


class Launch(BaseModel):
    """Field names are JSON keys, which the operator and jobs images share across versions."""

    namespace: str
    name: str
    ray_job: str
    spec: Spec
    actors: int | None  # the actor count at maximum scale; None uses the cluster's current size
    gpus: int  # per actor
    cpus: int = 1  # per actor
    memory_bytes: int = 0  # per actor
    # The maximum size of the `TASK_ROLE` group. None if the cluster's groups may have no roles.
    cpu_workers: int | None = None
    cpu_worker_cpus: int = 1
    min_workers: int = 0  # the number of model workers for the driver to keep running

    def encode(self) -> str:
        """Return compressed JSON in base64, which contains no shell metacharacter.

        KubeRay interpolates the runtime environment into a shell command, where `$(...)` would run.
        """
        text = self.model_dump_json(exclude_unset=True)
        return base64.b64encode(zlib.compress(text.encode())).decode()

    @classmethod
    def decode(cls, encoded: str) -> "Launch":
        return cls.model_validate_json(zlib.decompress(base64.b64decode(encoded)))
