import pytest

from alround.errors import SpecFieldError
from alround.labels.classes import ClassNames
from alround.labels.importer import MissingSource
from alround.labels.ledger import Ledger
from alround.stages.labels import ProjectLabels, validate_sources
from alround.workflows.labels import load_labels
from testkit.factories import make_context


@pytest.fixture
def labels_with_missing_path(tmp_path):
    """The labels of a spec whose only source, `returned`, does not exist."""
    context = make_context(tmp_path, labels=[{"uri": "returned"}])
    return load_labels(context, [], lambda _: None)


def make_labels(*missing_sources):
    class_names = ClassNames([])
    return ProjectLabels(Ledger([], class_names), class_names, missing_sources=missing_sources)


def test_validate_sources_raises_for_missing_path(labels_with_missing_path):
    with pytest.raises(SpecFieldError, match=r"spec\.labels: found no label file at \S*returned\."):
        validate_sources(labels_with_missing_path, allow_missing=False)


def test_validate_sources_returns_note_for_allowed_missing_path(labels_with_missing_path):
    (note,) = validate_sources(labels_with_missing_path, allow_missing=True)
    assert note.startswith("There are no labels at ")
    assert note.endswith("returned yet.")


def test_validate_sources_always_allows_missing_label_studio_project():
    labels = make_labels(MissingSource("Label Studio", is_server=True))
    expected = ["There are no labels at Label Studio yet."]
    assert validate_sources(labels, allow_missing=False) == expected


def test_validate_sources_returns_no_note_without_missing_source():
    assert validate_sources(make_labels(), allow_missing=False) == []
