"""Each architecture's gain in AP50 from fine-tuning on aircraft, evaluated on other scenes."""

import tempfile
from pathlib import Path

from benchmarks import nwpu
from benchmarks.targets import report_targets, require_at_least
from testkit.fine_tuning import DETECTOR_SPEC_BUILDERS, measure_fine_tuning_ap50


def main():
    options = nwpu.parse_options(__doc__, epochs=10)
    results = []
    for architecture in DETECTOR_SPEC_BUILDERS:
        with tempfile.TemporaryDirectory() as scratch_directory:
            initial_ap50, final_ap50 = measure_fine_tuning_ap50(
                options.data, Path(scratch_directory), architecture, options.epochs
            )
        name = f"{architecture}: gain in AP50, from {initial_ap50}"
        results.append(require_at_least(name, final_ap50 - initial_ap50, 25))
    report_targets(*results)


if __name__ == "__main__":
    main()
