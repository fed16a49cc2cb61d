from typing import get_args, get_type_hints

from alround.cli import export_boxes
from alround.workflows.export.model_writers import MODEL_WRITERS
from alround.workflows.export.writers import WRITERS


def test_export_has_writer_for_each_cli_format():
    assert (
        set(WRITERS) == set(MODEL_WRITERS) == set(get_args(get_type_hints(export_boxes)["format"]))
    )
