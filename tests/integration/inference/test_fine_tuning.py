"""Fine-tuning on real imagery, from pretrained weights."""

import pytest

from testkit.fine_tuning import measure_fine_tuning_ap50


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["rt-detr", "detr"])
def test_fine_tuning_raises_ap_on_aircraft(data, tmp_path, architecture):
    initial_ap50, final_ap50 = measure_fine_tuning_ap50(
        data / "nwpu-vhr10", tmp_path, architecture, epoch_count=3
    )
    assert final_ap50 >= initial_ap50 + 5
