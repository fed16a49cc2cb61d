"""Fetching a source's files."""

import zipfile

from tests.unit.labels.support import parse_path


def test_zip_yields_same_boxes_as_its_extracted_file(data, tmp_path):
    xml_path = data / "label-formats/cvat/for_images/export_project/annotations.xml"
    with zipfile.ZipFile(tmp_path / "job.zip", "w") as archive:
        archive.write(xml_path, "annotations.xml")
        archive.writestr("__MACOSX/._annotations.xml", b"\0\5")
    expected = [image.xyxy.tolist() for image in parse_path(xml_path)]
    assert [image.xyxy.tolist() for image in parse_path(tmp_path / "job.zip")] == expected
