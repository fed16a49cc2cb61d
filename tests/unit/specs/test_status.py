"""`status.detectorAP`, which the driver sets to `DetectorRecord.ap50`."""

import pytest

from alround.core.detector_record import DetectorRecord
from alround_specs.status import Status

HOLDOUT_SCORE = {
    "version": "v1",
    "tiles": 4,
    "ap50": 70.0,
    "by_class": {},
    "history": [],
    "gain_error": None,
}


def make_detector_record(holdout):
    file_fields = {"type": "probe", "file": "probe.npz", "temperature": 1.0}
    gate = {"open": False, "reason": ""}
    return DetectorRecord.model_validate(
        file_fields | {"folds_ap50": 40.0, "holdout": holdout, "gate": gate}
    )


@pytest.mark.parametrize(
    ("holdout", "expected_ap50", "expected_phrase"),
    [
        (HOLDOUT_SCORE, 70.0, "on the holdout if"),
        (None, 40.0, "otherwise on held-out folds"),
    ],
)
def test_detector_ap_description_matches_reported_value(holdout, expected_ap50, expected_phrase):
    description = " ".join(Status.model_fields["detector_ap"].description.split())
    assert make_detector_record(holdout).ap50 == expected_ap50
    assert expected_phrase in description
