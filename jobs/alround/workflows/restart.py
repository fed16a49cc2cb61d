"""Restarts a workflow when a scene or a shard changes during it. Cached results are reused."""

import logging
from collections.abc import Callable
from typing import TypeVar

from alround.errors import StaleInputError

logger = logging.getLogger("alround")

Result = TypeVar("Result")

# Each stage can find a different corrupt shard.
MAX_ATTEMPTS = 9


def retry_on_stale_input(workflow: Callable[[], Result]) -> Result:
    """Return `workflow()`, calling it up to `MAX_ATTEMPTS` times."""
    for next_attempt in range(2, MAX_ATTEMPTS + 1):
        try:
            return workflow()
        except StaleInputError as error:
            logger.info(
                "%s. Restarting (attempt %d of %d); cached results are reused.",
                error,
                next_attempt,
                MAX_ATTEMPTS,
            )
    return workflow()
