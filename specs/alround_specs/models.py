"""The models that a round runs: the proposer, SAM2, the embedder and the detector."""

from typing import Literal

from pydantic import Field

from alround_specs.fields import ModelName, StrictModel, Uri, ValidationRule


class Grid(StrictModel):
    points: int = Field(ge=1, le=128)
    """The number of point prompts per 1,024 pixels along each axis of SAM2's input."""
    window: int = Field(ge=4, le=64)
    """The side length, in 16-pixel tokens, of the window decoded around each point. 64 is
    equivalent to unmodified SAM2."""


class Proposer(StrictModel):
    type: Literal["grid", "upn", "transformers", "boxes"] = "grid"
    """`grid` prompts with points. The other types prompt with boxes: from UPN, from a transformers
    detector (ignoring classes), or from a file."""
    model: ModelName | None = None
    """For `upn`, the checkpoint path. For `transformers`, a Hugging Face id or a directory."""
    granularity: Literal["fine", "coarse"] = "fine"
    """For `upn`: which of its two granularity prompts to use."""
    uri: Uri | None = None
    """For `boxes`: files in any format that `detector.uri` accepts. Classes are optional."""

    rules = (
        ValidationRule(
            "model is required if type is upn or transformers, and not allowed otherwise",
            "has(self.model) == (self.?type.orValue('') in ['upn', 'transformers'])",
            lambda self: bool(self.model) == (self.type in ("upn", "transformers")),
        ),
        ValidationRule(
            "uri is required if type is boxes, and not allowed otherwise",
            "has(self.uri) == (self.?type.orValue('') == 'boxes')",
            lambda self: bool(self.uri) == (self.type == "boxes"),
        ),
    )


class SaSource(StrictModel):
    model: ModelName = "facebook/sam2.1-hiera-tiny"
    """A SAM 2 model: a Hugging Face id, a directory in transformers format (`/...` or `./...`), or
    the path of a `.pt` checkpoint in the `sam2` package's format."""
    keep: int = Field(default=300, ge=1, le=2000)
    """K: the number of top-ranked proposals kept per tile."""
    proposer: Proposer = Proposer()
    """The source of SAM2's prompts."""
    grids: list[Grid] = Field(
        default=[
            Grid(points=32, window=8),
            Grid(points=16, window=16),
            Grid(points=8, window=32),
            Grid(points=3, window=64),
        ],
        min_length=1,
        max_length=8,
    )
    """The prompt grids: dense grids with small windows for small objects, and sparse grids with
    large windows for large objects."""
    suppress_fragments: bool = True
    """If false, fragments and duplicates of an object have the same weight as the object. Intended
    for ablation studies."""


class Embedding(StrictModel):
    model: ModelName = "facebook/dinov2-small"
    """A DINOv2 model in transformers format: a Hugging Face id, or a directory (`/...` or
    `./...`)."""
    size: int = Field(default=644, ge=112, le=1400)
    """The model's input side length for a full tile, in pixels. A larger size gives finer features
    and is slower."""
    on_demand: bool = False
    """If true, only the candidate tiles of OCDS are embedded. Requires a `detector.type` other than
    `probe`."""


class Detector(StrictModel):
    type: Literal["probe", "transformers", "predictions"] = "probe"
    """`probe` trains a small head on the cached embeddings, and reads no pixels. `transformers`
    fine-tunes a detector. `predictions` reads the output of an external detector."""
    model: ModelName = "PekingU/rtdetr_v2_r50vd"
    """For `transformers`: a Hugging Face id, or a directory. If `backbone` is set, the directory
    may contain only a config."""
    backbone: ModelName | None = None
    """For `transformers`: a pretrained backbone that replaces the model's backbone."""
    size: int = Field(default=1024, ge=64, le=2048, multiple_of=32)
    """For `transformers`: the input side length for a tile, in pixels, up to twice
    `archive.tileSize`."""
    epochs: int = Field(default=50, ge=1, le=10_000)
    """For `transformers`: the number of passes over the labelled tiles per round."""
    batch_size: int = Field(default=4, ge=1, le=1024)
    """For `transformers`: the number of tiles per step, summed over all GPUs. Training uses at most
    this many GPUs."""
    learning_rate: float = Field(default=0.0001, gt=0, le=1)
    """For `transformers`: the peak learning rate. It is multiplied by 0.1 for the backbone, and by
    10 for the class heads."""
    uri: Uri | None = None
    """For `predictions`: a file, directory, zip archive or glob, in any label format that has
    scores, or as COCO results."""
    ids: Uri | None = None
    """For `predictions` as COCO results: the COCO file that lists their images and categories."""

    rules = (
        ValidationRule(
            "uri is required if type is predictions, and not allowed otherwise",
            "has(self.uri) == (self.?type.orValue('') == 'predictions')",
            lambda self: bool(self.uri) == (self.type == "predictions"),
        ),
        ValidationRule(
            "model and backbone require type: transformers",
            "self.?type.orValue('') == 'transformers' || !has(self.backbone) && "
            "self.?model.orValue('PekingU/rtdetr_v2_r50vd') == 'PekingU/rtdetr_v2_r50vd'",
            lambda self: (
                self.type == "transformers"
                or not (self.backbone or self.model != Detector.model_fields["model"].default)
            ),
        ),
        ValidationRule(
            "size must be at least 128 for RT-DETR, which needs 300 feature map cells",
            "self.?type.orValue('') != 'transformers' || self.?size.orValue(1024) >= 128 || "
            "has(self.model) && !self.model.startsWith('PekingU/rtdetr')",
            lambda self: (
                self.type != "transformers"
                or self.size >= 128
                or not self.model.startswith("PekingU/rtdetr")
            ),
        ),
    )
