"""Rotated boxes survive import, delivery by tile, export and import again."""

import numpy as np
import pytest

from alround.workflows.export.writers import WRITERS
from testkit.shapes import compute_matched_ious
from tests.support.exports import LabelledArchive


@pytest.fixture(scope="module", params=["generated", "dota-sample"])
def archive(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    if request.param == "generated":
        return LabelledArchive.generate(directory)
    return LabelledArchive.copy_dota_sample(directory, request.getfixturevalue("data"))


def count_classes(objects_by_scene):
    return {name: np.bincount(boxes.classes).tolist() for name, boxes in objects_by_scene.items()}


@pytest.mark.parametrize("overlap_px", [0, 64])
@pytest.mark.parametrize("format_name", WRITERS)
def test_export_imports_again_with_the_same_shapes(archive, format_name, overlap_px):
    name = f"{format_name}-{overlap_px}"
    geometry = "polygon" if format_name == "yolo" else "auto"
    source, _ = archive.export_labels(format_name, name, overlap_px=overlap_px, geometry=geometry)
    imported = archive.import_labels(name, source, overlap_px=overlap_px)
    ious = [compute_matched_ious(boxes, imported[name]) for name, boxes in archive.objects.items()]
    assert count_classes(imported) == count_classes(archive.objects)
    assert np.concatenate(ious).min() > 0.95


@pytest.mark.parametrize("overlap_px", [0, 64])
@pytest.mark.parametrize("piece_kind", ["clipped", "rectangle"])
def test_objects_delivered_by_tile_stay_distinct(archive, piece_kind, overlap_px):
    name = f"{piece_kind}-{overlap_px}"
    archive.deliver_tiles(f"{name}.json", piece_kind, overlap_px)
    source, _ = archive.export_labels("dota", name, f"{name}.json", overlap_px=overlap_px)
    imported = archive.import_labels(name, source)
    assert count_classes(imported) == count_classes(archive.objects)
    scene, objects = next(iter(archive.objects.items()))
    harbour_ious = compute_matched_ious(objects.take(objects.classes == 0), imported[scene])
    assert len(harbour_ious) == 5
    assert harbour_ious.min() > (0.99 if piece_kind == "clipped" else 0.85)
