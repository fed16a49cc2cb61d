"""A detector's input validation, and the post-processing of its output."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from alround.errors import AlroundError
from alround.inference.batching import BatchOutput
from alround.inference.detection_model import DetectionModel, convert_to_boxes
from alround.inference.revisions import ModelRef


def test_convert_to_boxes_raises_error_on_non_finite_output():
    output = BatchOutput([], [np.ones((1, 1, 1)), np.full((1, 1, 4), np.nan)], 0)
    with pytest.raises(AlroundError, match=r"spec\.detector gave NaN"):
        convert_to_boxes(output)


def test_from_pretrained_rejects_size_with_fewer_cells_than_queries(tmp_path):
    transformers.RTDetrV2Config().save_pretrained(tmp_path)
    config = SimpleNamespace(model=ModelRef(str(tmp_path), "local"), size=96)
    with pytest.raises(AlroundError, match=r"spec\.detector\.size: .* 189 feature map cells"):
        DetectionModel.from_pretrained(config, torch.device("cpu"))
