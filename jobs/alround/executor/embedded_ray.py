"""A temporary Ray for one command: loopback only, with no outbound requests."""

import logging
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alround.errors import AlroundError

# Ray reads some of these as it is imported.
LOOPBACK_ENVIRONMENT = {
    # Despite its name, this is what pins Ray to loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    # Other users of this machine can reach loopback, and Ray runs what it is sent.
    "RAY_AUTH_MODE": "token",
}
OBJECT_STORE_BYTES = 512 << 20


@contextmanager
def start_embedded_ray() -> Iterator[None]:
    """Run a single-node Ray until the context exits, and then delete its files."""
    if "ray" in sys.modules and not LOOPBACK_ENVIRONMENT.items() <= os.environ.items():
        raise AlroundError(
            "Ray is imported already, so one started now would listen beyond this machine. "
            "Call ray.init() first, or give an address."
        )
    os.environ.update(LOOPBACK_ENVIRONMENT)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    user_home = str(Path.home())
    # Not under TMPDIR, which can be too long for the Unix sockets that Ray puts here.
    with tempfile.TemporaryDirectory(
        prefix="alround-", dir="/tmp", ignore_cleanup_errors=True
    ) as session_directory:
        # Ray asks the cloud providers' metadata addresses where it is, unless HOME has this file.
        Path(session_directory, "ray_bootstrap_config.yaml").write_text("{}")
        try:
            os.environ["HOME"] = session_directory
            _init_ray(session_directory, user_home)
            os.environ["HOME"] = user_home
            yield
        finally:
            os.environ["HOME"] = user_home
            ray.shutdown()


def _init_ray(session_directory: str, user_home: str) -> None:
    import ray

    try:
        ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
            object_store_memory=OBJECT_STORE_BYTES,
            runtime_env={"env_vars": {"HOME": user_home}},
            _temp_dir=session_directory,
        )
    except Exception as error:  # Ray raises a plain Exception when its start-up times out
        cause = str(error).strip().partition("\n")[0]
        raise AlroundError(
            f"cannot start Ray. Check this machine's load and free memory, and run again. {cause}"
        ) from error
