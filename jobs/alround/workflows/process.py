"""Process setup for both entry points: quiet libraries, plain logs, and errors as exit codes."""

import logging
import os
import signal
import sys
from collections.abc import Callable

from alround.errors import AlroundError, InputError
from alround_specs.loading import SpecError

LIBRARY_ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_VERBOSITY": "error",
    "PROJ_NETWORK": "OFF",
}


def run_as_command(command: Callable[[], object]) -> None:
    """Call `command`. An expected error prints its message, and exits with its code."""
    for name, value in LIBRARY_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logging.getLogger("alround").addHandler(handler)
    logging.getLogger("alround").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        command()
    except (SpecError, AlroundError) as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, AlroundError) else InputError.exit_code)
