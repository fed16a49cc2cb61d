"""The ALRound resource: the single source of validation, JSON Schema and field reference."""

from typing import Annotated, Literal

from pydantic import Field

from alround_specs.archive import Archive
from alround_specs.compute import Compute
from alround_specs.fields import (
    PLACEHOLDER_CLASS,
    ArchiveUri,
    Name,
    ObjectName,
    RoundName,
    StrictModel,
    Uri,
    ValidationRule,
    normalise_class_name,
)
from alround_specs.models import Detector, Embedding, SaSource

# These fields control how or whether a round runs, not its result, so they remain mutable.
MUTABLE_FIELDS = {"compute", "suspend"}

Strategy = Literal["auto", "coverage", "fdsu-ocds", "fdsu", "random", "entropy", "coreset"]


class Budget(StrictModel):
    tiles: int = Field(ge=0, le=10_000)
    """n: the number of tiles in this round's batch. With 0, the round precomputes and trains, but
    selects nothing."""
    total: int | None = Field(default=None, ge=0)
    """B: the maximum number of training tiles assigned across all rounds of the project."""


class LabelStudio(StrictModel):
    url: str = Field(max_length=256, pattern=r"^https?://[^@?#\s]+$")
    """The URL of the Label Studio server."""
    project: str | None = Field(default=None, min_length=3, max_length=50)
    """The title of the Label Studio project. By default, the last path segment of
    `spec.project`."""
    token_secret: ObjectName | None = None
    """On Kubernetes, a Secret whose key `token` is the access token. Elsewhere, the token is read
    from `LABEL_STUDIO_API_KEY`."""
    push: bool = False
    """If true, the round uploads its batch to the Label Studio project after publishing it."""


LabelFormatName = Literal[
    "label-studio", "cvat", "coco", "voc", "yolo", "dota", "vector", "rotated-voc", "fair1m",
    "hrsc2016", "labelme", "visdrone", "csv", "parquet",
]  # fmt: skip


class LabelSource(StrictModel):
    uri: Uri | None = None
    """A label file, or a directory, zip archive or glob of label files. Their image names must
    match published tiles or scenes."""
    label_studio: LabelStudio | None = None
    """A Label Studio project, instead of `uri`."""
    format: LabelFormatName | None = None
    """The format of the files. By default, it is detected from their content. `rotated-voc` is
    DIOR-R and roLabelImg, and `labelme` includes X-AnyLabeling."""
    finished: bool = False
    """If true, every image counts as annotated, even one with no evidence of annotation."""
    voc_origin: int = Field(default=1, ge=0, le=1)
    """The index of the first pixel in VOC files. Some tools use 0."""
    area: Uri | None = None
    """For vector labels: a vector file of the labelled area."""
    class_field: Name | None = None
    """For vector labels: the column that contains the class. By default `class`, `label` or a
    similar name."""
    scenes: str | None = Field(default=None, min_length=1, max_length=1024)
    """For vector labels: a glob pattern for the scenes on which they were drawn, such as
    `2020/*`."""
    classes: list[Name] = Field(default=[], max_length=150)
    """The classes that annotators searched for in these files. Their images are negatives for no
    other class. By default, the classes that a tile was published with, or else those that its file
    declares, or else `spec.classes` at the time of the import."""
    accept: list[Name] = Field(default=[], max_length=100)
    """Codes from the error that stopped a suspicious import. Each accepts that one finding."""

    rules = (
        ValidationRule(
            "exactly one of uri and labelStudio must be set",
            "has(self.uri) != has(self.labelStudio)",
            lambda self: (self.uri is None) != (self.label_studio is None),
        ),
    )


class ExampleSource(StrictModel):
    uri: Uri
    """A file, or a directory, zip archive or glob of files, with boxes, shapes or points in any
    label format."""
    images: ArchiveUri | None = None
    """The imagery that they were drawn on, in any form of `archive.uri`. By default the archive, or
    else the images beside the files."""
    class_name: Name | None = None
    """The class of the examples that have none. By default, the only one of `spec.classes`."""
    format: LabelFormatName | None = None
    """The format of the files. By default, it is detected from their content."""
    class_field: Name | None = None
    """For vector files: the column that contains the class. By default `class`, `label` or a
    similar name."""
    scenes: str | None = Field(default=None, min_length=1, max_length=1024)
    """For vector files: a glob pattern for the scenes on which they were drawn, such as
    `2020/*`."""


class Release(StrictModel):
    pending: list[RoundName] = Field(default=[], max_length=1000)
    """Round names or tile ids. Their training tiles that are still pending return to the pool."""
    skipped: list[RoundName] = Field(default=[], max_length=1000)
    """Round names or tile ids. Their training tiles that annotators skipped return to the pool."""


class Relabel(StrictModel):
    tiles: list[RoundName] = Field(default=[], max_length=1000)
    """Round names or tile ids, whose labelled or held tiles are assigned again."""
    unsearched: int = Field(default=0, ge=0, le=10_000)
    """The maximum number of labelled tiles to assign again because they were not searched for one
    of `spec.classes`. Evaluation tiles come first."""


class Review(StrictModel):
    share: float = Field(default=0, ge=0, le=1)
    """The cumulative fraction of returned tiles to have been assigned for a second annotation, as
    of this round."""


class Holdout(StrictModel):
    share: float = Field(default=0.15, ge=0, le=0.5)
    """The fraction of the archive reserved as the holdout area. 0 disables the holdout."""
    tiles: int | None = Field(default=None, ge=0, le=10_000)
    """The number of evaluation tiles assigned with the first batch. By default, the size of that
    batch."""
    block_size: float | None = Field(default=None, ge=1, le=1_000_000)
    """The side length of a holdout block, in metres. By default up to eight tiles, depending on the
    archive."""
    buffer: float | None = Field(default=None, ge=0, le=100_000)
    """The minimum distance between the holdout area and a training tile, in metres. By default a
    quarter of a tile, and at least 10."""
    salt: str = Field(default="", max_length=64)
    """A salt for the hash that selects the holdout blocks. Change it to select different blocks."""


class Selection(StrictModel):
    strategy: Strategy = "auto"
    """`coverage` runs OCDS on the entire pool, and `fdsu-ocds` on the most uncertain tiles. `auto`
    searches for the classes that have examples or few labels, and selects half of the rest by
    coverage until the calibration gate passes. Without a detector, coverage replaces uncertainty.
    `fdsu`, `random`, `entropy` and `coreset` are baselines."""
    seed: int = Field(default=0, ge=0, le=2**31 - 1)
    """The random seed for sampling and detector training."""
    expansion: float = Field(default=16, ge=1, le=100)
    """theta: OCDS selects from the `budget.tiles` x theta most uncertain tiles, capped at the
    larger of 5,000 and twice the batch size."""
    strata: list[Name] = Field(default=["region", "season", "sensor"], max_length=6)
    """The attributes by which coverage is stratified: `region`, `season`, `sensor`, `year`,
    `folder`, or any STAC property or table column."""
    evenness: float = Field(default=0.7, ge=0, le=1)
    """0 allocates tiles in proportion to stratum size, and 1 allocates them equally."""
    metadata_only: bool = False
    """If true, coverage samples by geographic location, and only selected and labelled tiles are
    computed."""

    rules = (
        ValidationRule(
            "metadataOnly requires strategy to be auto, coverage or random",
            "!self.?metadataOnly.orValue(false) || "
            "self.?strategy.orValue('auto') in ['auto', 'coverage', 'random']",
            lambda self: not self.metadata_only or self.strategy in ("auto", "coverage", "random"),
        ),
    )


class Prelabels(StrictModel):
    switch_boxes: Literal["adaptive", "always", "never"] = "adaptive"
    """DSBS: when to replace a detection's box with that of its paired proposal. `adaptive` does so
    for each class in which proposal boxes fit held-out labels better than the detector's boxes."""
    switch_rounds: int | None = Field(default=None, ge=0)
    """If set, boxes are switched only in the project's first `switchRounds` batches."""
    confidence: float = Field(default=0.5, gt=0, le=1)
    """The minimum confidence at which a detection becomes a pre-label."""
    unclassified: int = Field(default=10, ge=0, le=300)
    """The maximum number of unclassified pre-labels per tile, when there is no detector."""
    min_area: float | None = Field(default=None, ge=0)
    """The minimum area of an unclassified pre-label, in square metres. Ignored for scenes that are
    not georeferenced."""
    max_area: float | None = Field(default=None, gt=0)
    """The maximum area of an unclassified pre-label, in square metres. Ignored for scenes that are
    not georeferenced."""


class Spec(StrictModel):
    project: Uri
    """The location of the project's state and results, shared by all its rounds."""
    archive: Archive
    """The imagery and its tiling. The tiling is immutable after the project's first batch."""
    budget: Budget
    """The number of tiles to assign to annotators."""
    cache: Uri | None = None
    """The location of cached proposals and embeddings. By default, `<project>/cache`. Projects can
    share a cache."""
    after: RoundName | None = None
    """A round of the same project that must be published, and have its labels returned, before this
    round runs."""
    after_share: float = Field(default=0.9, ge=0, le=1)
    """The fraction of the `after` round's training tiles that must have been returned. With 0, this
    round waits only for its publication."""
    classes: list[Name] = Field([], max_length=150)
    """The classes to detect. By default, the classes in the labels. Quote names that YAML would not
    parse as strings, such as `no` and `747`."""
    aliases: dict[str, Name] = Field(default={}, max_length=500)
    """Maps a class name in label files to a class of the project. Aliases persist in later
    rounds."""
    geometry: Literal["auto", "box", "rotated", "polygon"] = "auto"
    """The shape of pre-labels and detections, and the shape on which AP is measured. `auto` follows
    the project's labels, and is `box` until there are any."""
    labels: list[LabelSource] = Field(default=[], max_length=100)
    """The label sources to import. The project stores imported labels, so a source needs to be
    listed only once."""
    examples: list[ExampleSource] = Field(default=[], max_length=20)
    """Objects to find more of. Only they are known, so the rest of their image is no negative, and
    can be selected. They apply to the rounds that list them."""
    withdraw_imports: list[Annotated[int, Field(ge=0)]] = Field(default=[], max_length=1000)
    """The numbers of label imports to undo, as `alround imports` lists them. A withdrawal persists
    in later rounds."""
    relabel: Relabel = Relabel()
    """Labelled tiles to assign again, on top of the budget, with their labels as pre-labels."""
    release: Release = Release()
    """Assigned tiles to release before selection. They no longer count against `budget.total`."""
    review: Review = Review()
    """Second annotations of returned tiles, in addition to the budget."""
    holdout: Holdout = Holdout()
    """The area reserved for evaluation. It is immutable after the first round that selects or
    trains."""
    selection: Selection = Selection()
    """How the batch is selected."""
    sa_source: SaSource = SaSource()
    """The class-agnostic proposals that SAM2 generates for each tile."""
    embedding: Embedding = Embedding()
    """The feature vector computed for each proposal."""
    detector: Detector = Detector()
    """The detector that each round trains on all imported labels."""
    prelabels: Prelabels = Prelabels()
    """The boxes that are published with each tile for annotators to correct."""
    compute: Compute = Compute()
    """The Kubernetes job. The Helm chart can override these defaults. `alround run` ignores this
    section."""
    campaign: RoundName | None = None
    """Set by an ALCampaign, to its name. If the project has committed a round with
    this round's name, that round is kept with its own spec, even if this one differs."""
    suspend: bool = False
    """If true, the round does not run. On Kubernetes its pods are deleted, and completed work
    remains in the cache."""

    @property
    def label_studio(self) -> LabelStudio | None:
        return next((source.label_studio for source in self.labels if source.label_studio), None)

    @property
    def embeds_archive(self) -> bool:
        return not (self.selection.metadata_only or self.embedding.on_demand)

    rules = (
        ValidationRule(
            "embedding.onDemand requires a detector.type other than probe, "
            "because the probe needs all embeddings",
            "!self.?embedding.onDemand.orValue(false) || "
            "self.?detector.type.orValue('probe') != 'probe'",
            lambda self: not self.embedding.on_demand or self.detector.type != "probe",
        ),
        ValidationRule(
            "detector.type: predictions requires spec.classes, to validate the predicted classes",
            "self.?detector.type.orValue('') != 'predictions' || "
            "size(self.?classes.orValue([])) > 0",
            lambda self: self.detector.type != "predictions" or self.classes,
        ),
        ValidationRule(
            "examples cannot be used with selection.metadataOnly or embedding.onDemand, "
            "because search needs all embeddings",
            "size(self.?examples.orValue([])) == 0 || !self.?selection.metadataOnly.orValue(false) "
            "&& !self.?embedding.onDemand.orValue(false)",
            lambda self: not self.examples or self.embeds_archive,
        ),
        ValidationRule(
            "labels must contain at most one labelStudio source",
            "!has(self.labels) || size(self.labels.filter(s, has(s.labelStudio))) <= 1",
            lambda self: sum(bool(source.label_studio) for source in self.labels) <= 1,
        ),
        ValidationRule(
            "tokenSecret is not allowed with compute.rayCluster: set the token in that cluster",
            "!self.?compute.rayCluster.hasValue() || !has(self.labels) || "
            "!self.labels.exists(s, s.?labelStudio.tokenSecret.hasValue())",
            lambda self: (
                not (
                    self.compute.ray_cluster
                    and self.label_studio
                    and self.label_studio.token_secret
                )
            ),
        ),
        ValidationRule(
            f"classes must not contain an empty name or the reserved name '{PLACEHOLDER_CLASS}'",
            "!has(self.classes) || "
            f"self.classes.all(c, !(c.trim().lowerAscii() in ['', '{PLACEHOLDER_CLASS}']))",
            lambda self: not {"", PLACEHOLDER_CLASS} & set(map(normalise_class_name, self.classes)),
        ),
        ValidationRule(
            "classes must be unique, ignoring letter case and surrounding spaces",
            "!has(self.classes) || self.classes.all(a, self.classes.exists_one(b, "
            "a.trim().lowerAscii() == b.trim().lowerAscii()))",
            lambda self: len(set(map(normalise_class_name, self.classes))) == len(self.classes),
        ),
    )


class Metadata(StrictModel):
    name: RoundName
    """The round's name, unique in its project. Results are written to
    `<project>/rounds/<name>/`."""
    namespace: str | None = None
    """The Kubernetes namespace."""
    labels: dict[str, str] = Field(default={})
    """Kubernetes labels."""
    annotations: dict[str, str] = Field(default={})
    """Kubernetes annotations."""


class ALRound(StrictModel):
    """One round of active learning: from an archive and the labels so far to the next batch."""

    api_version: Literal["alround.io/v1alpha1"]
    """The version of this resource's schema."""
    kind: Literal["ALRound"]
    """The kind of resource."""
    metadata: Metadata
    """Kubernetes object metadata."""
    spec: Spec
    """The round's configuration."""

    rules = (
        ValidationRule(
            "spec.after must differ from metadata.name: set it to an earlier round",
            "!has(self.spec.after) || self.spec.after != self.metadata.name",
            lambda self: self.spec.after != self.metadata.name,
        ),
    )
