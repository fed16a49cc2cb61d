from typing import get_args

from alround.core.detector_record import MATCHER_TYPE
from alround_specs.models import Detector
from testkit.factories import make_context


def test_registry_has_detector_for_each_spec_type(tmp_path):
    expected = get_args(Detector.model_fields["type"].annotation)
    assert set(make_context(tmp_path).detectors.by_type) == {*expected, MATCHER_TYPE}
