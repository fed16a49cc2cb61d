"""Helpers that the label tests share."""

import json

import numpy as np

from alround.catalogue.tiling import build_tile_grid
from alround.core.catalogue import Catalogue
from alround.core.label_imports import ImportHeader, LabelFile, LabelImport, SourceSettings
from alround.core.log import LogEntry, TileAssignment
from alround.core.scene_registry import SceneMap
from alround.core.tile_table import Tiling
from alround.filesystem.location import Location
from alround.geometry.windows import TileView, Window
from alround.labels import importer
from alround.labels.classes import ClassNames
from alround.labels.entry_resolver import ResolutionContext
from alround.labels.files import LabelFileSet, fetch_label_files
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.readers import read_label_file, recognise_format
from alround.labels.history import ImportHistory
from alround.labels.resolution import LabelResolver
from alround.labels.validation import validate_entries
from alround_specs.round import LabelSource
from testkit.factories import make_boxes, make_scene

CLASSES = ["tree", 'a <b> & "c"', "unclassified"]
TREE_CLASS_NAMES = ClassNames(["tree"])

TILE_ID = "t" + "ab" * 10
TILE_SCENE = "2019/a.tif"
TILE_WINDOW = Window(100, 50, 80, 40)
TILE_VIEW = TileView.from_window(TILE_WINDOW)
SCENE_WINDOW = Window(0, 0, 200, 100)
PNG_LOCATION = Location(f"s3://bucket/tiles/{TILE_ID}.png")
# Its first box extends past the right edge.
PRELABELLED_IMAGE = AnnotatedImage(
    f"{TILE_ID}.png", 80, 40, make_boxes([[0, 0, 80.2, 9], [8, 4, 16, 8]], [0.9, 0.5], [0, 2])
)

ASSIGNMENT = TileAssignment(
    tile_id=TILE_ID,
    scene=TILE_SCENE,
    view=TILE_VIEW,
    round="one",
    readings=0,
    role="train",
    reason="random",
    stratum="",
)
_LOG = [LogEntry.model_construct(round="one", classes=[], picks=[ASSIGNMENT], released=[])]
_SCENES = [make_scene(name, 200, 100) for name in (TILE_SCENE, "2020/a.tif", "2020/forêt.tif")]
_CATALOGUE = Catalogue(build_tile_grid(_SCENES, Tiling(256, 0, None, None)), None, [], [])


def parse_content(content):
    """Return the images in the file `in/x.txt`. `content` is bytes or a JSON document."""
    return [image for file in read_content(content) for image in file.images]


def parse_path(path):
    """Return the images in a file, directory or zip."""
    return [image for file in read_path(path) for image in file.images]


def read_content(content):
    """Return what `parse_content` reads, as `LabelFile`s."""
    if not isinstance(content, bytes):
        content = json.dumps(content).encode()
    return _read_file_set(LabelFileSet("in", {"x.txt": content}, {}))


def read_path(path):
    """Return what `parse_path` reads, as `LabelFile`s."""
    return _read_file_set(fetch_label_files(Location(str(path))))


def _read_file_set(file_set):
    files = [
        LabelFile("in", path, "digest", recognise_format(file_set, path))
        for path in file_set.list_label_paths()
    ]
    return [file for file in files if file.format and read_label_file(file_set, file)]


def get_pixel_boxes(image, size=None):
    """Return the (N, 4) boxes of a `LabelledImage` in pixels."""
    scale = (size or image.size) * 2 if image.is_normalised else 1
    return np.reshape(image.boxes, (-1, 4)) * scale


def match_content(content, class_names=TREE_CLASS_NAMES, **settings):
    """Return the regions in `content`, reviewed or not. `settings` are `SourceSettings` fields.

    The project has three scenes, and `ASSIGNMENT`.
    """
    entries = resolve_content(content, class_names, **settings).entries
    return [region for resolved in entries.values() for region, _ in resolved.regions]


def resolve_content(content, class_names=TREE_CLASS_NAMES, **settings):
    """Return the validated `Resolution` of what `match_content` matches."""
    header = ImportHeader(
        source="in",
        settings=SourceSettings(spec_classes=class_names.listed, **settings),
        default_classes=class_names.listed,
    )
    history = ImportHistory([LabelImport(header, read_content(content))], ())
    resolution = LabelResolver(_build_context(_CATALOGUE, _LOG, class_names), history).resolve()
    validate_entries("in/x.txt", resolution.entries, class_names)
    return resolution


def find_held_content(content):
    """Return the content that holds each held region of `content`."""
    ledger = resolve_content(content).ledger
    return [region.unread for region in ledger.iter_regions() if ledger.is_held(region)]


def import_sources(directory, catalogue, sources, previous_imports=(), class_names=None):
    """Return the `ImportResult` of `sources`, which are `spec.labels` entries, with no log."""
    class_names = class_names or ClassNames([])
    request = importer.ImportRequest(
        sources=[LabelSource.model_validate(source) for source in sources],
        base_directory=directory,
        project_title="project",
        spec_classes=class_names.listed,
        log=[],
        previous_imports=list(previous_imports),
        withdrawn_indices=(),
        build_context=lambda _: _build_context(catalogue, [], class_names),
    )
    return importer.import_sources(request)


def list_regions(import_result):
    return list(import_result.resolution.ledger.iter_regions())


def _build_context(catalogue, log, class_names):
    return ResolutionContext(
        catalogue, SceneMap(), log, lambda round_name: {}, class_names, lambda: catalogue.grid
    )
