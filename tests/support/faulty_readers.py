"""Simulates a crash or hang in GDAL, since no file is known to cause one."""

import os
import resource
import signal
import time

from alround.raster.reader_process import suspend_read_timeout


def inject_fault(name):
    """Crash, hang or stall as the scene's `name` says, and otherwise return it."""
    if "crash" in name:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal.SIGSEGV)
    if "hang" in name:
        time.sleep(600)
    if name == "slow storage":
        with suspend_read_timeout():
            time.sleep(1.5)
    return name
