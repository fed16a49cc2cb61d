"""An ALRound's status. The driver writes `Report`'s fields, and the operator writes the rest."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from alround_specs.fields import StrictModel

State = Literal[
    "Waiting",
    "Blocked",
    "Suspended",
    "Queued",
    "Starting",
    "Running",
    "Retrying",
    "Succeeded",
    "Failed",
]
MAX_MESSAGE_LENGTH = 2000


class Condition(StrictModel):
    type: str
    """Ready, Reconciling, Stalled, Succeeded or Suspended."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition applies."""
    reason: str
    """The cause, as a CamelCase identifier."""
    message: str
    """The cause, as human-readable text."""
    observed_generation: int
    """The `metadata.generation` that this condition describes."""
    last_transition_time: str
    """The time at which `status` last changed."""


Conditions = Annotated[
    list[Condition],
    Field(
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    ),
]


class RoundResult(StrictModel):
    model_config = ConfigDict(extra="ignore")

    tiles_selected: int | None = None
    """The number of tiles in the published batch."""
    tiles_labelled: int | None = None
    """The number of tiles from the project's earlier batches, evaluation tiles included, that were
    labelled or confirmed empty when the round ran."""
    tiles_free: int | None = None
    """The number of tiles that remain selectable after this round."""
    budget_used: int | None = None
    """The number of tiles that count against `budget.total`, including this round's."""
    detector_ap: float | None = Field(default=None, alias="detectorAP")
    """The detector's AP at IoU 0.5, from 0 to 100. It is measured on the holdout if that has
    labels, and otherwise on held-out folds of the training labels."""
    evaluation_set: str | None = None
    """What `detectorAP` was measured on. Only values from the same set are comparable."""


class Report(RoundResult):
    stage: str | None = None
    """The driver's current stage."""
    tiles_done: int | None = None
    """The number of tiles with proposals, including cached ones."""
    tiles_total: int | None = None
    """The number of tiles in the archive."""
    tiles_per_second: float | None = None
    """The mean throughput of the latest step that ran a model, including the wait for workers."""
    gpu_seconds: float | None = None
    """The time for which this attempt's model actors have held a GPU, busy or not."""
    exit_code: int | None = None
    """The driver's exit code, if it failed."""
    error: str | None = None
    """The driver's error message, if it failed."""


class ClusterStatus(StrictModel):
    name: str | None = None
    """The RayCluster's name."""
    head_uid: str | None = Field(default=None, alias="headUID")
    """The uid of the head pod that runs the driver."""
    has_started_worker: bool = False
    """Whether a worker has ever been ready."""


class Status(Report):
    observed_generation: int = -1
    """The `metadata.generation` that this status describes."""
    state: State | None = None
    """A one-word summary of the conditions."""
    reason: str | None = None
    """The cause of the state, as a CamelCase identifier."""
    message: str | None = None
    """The cause of the state and any required action, as human-readable text."""
    conditions: Conditions = []  # noqa: RUF012
    """Conditions that follow the kstatus conventions."""
    ray_job: str | None = None
    """The name of the latest attempt's RayJob."""
    cluster: ClusterStatus | None = None
    """What has started in that RayJob's cluster."""
    label_check_job: str | None = None
    """The name of the latest Job that checked for labels."""
    needs_label_check: bool | None = None
    """Whether the round must check for labels before its next RayJob. Unset until it has tried."""
    attempt: int = 0
    """The 0-based index of the current or next attempt at this generation."""
    failures: int = 0
    """The number of attempts at this generation that count against `compute.retries`."""
    retry_at: str | None = None
    """The time at which the next attempt starts."""
    result_uri: str | None = Field(default=None, alias="resultURI")
    """The directory that contains the published round."""
