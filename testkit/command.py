"""Runs the installed `alround` command in a subprocess."""

import subprocess
import sys
from pathlib import Path

ALROUND = str(Path(sys.executable).with_name("alround"))
TIMEOUT_SECONDS = 600


def run_alround(*arguments, exit_code=0, **options):
    """Return the completed process. Asserts that it exits with `exit_code` and no traceback."""
    command = [ALROUND, *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, **options
    )
    assert result.returncode == exit_code, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result
