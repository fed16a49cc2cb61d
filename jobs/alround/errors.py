"""Failures that end a command with one message and an exit code, and no traceback."""

from collections.abc import Iterable


class AlroundError(Exception):
    exit_code = 1


class InputError(AlroundError):
    """The user must change a spec or a file. A retry cannot succeed."""

    exit_code = 2


class SpecFieldError(InputError):
    """An `InputError` in the spec itself. Entry points prefix it with the spec file's path."""


class WaitingError(AlroundError):
    """An earlier round, or its labels, are not available yet."""

    exit_code = 3


class StorageError(AlroundError):
    """A storage request failed. This implies nothing about the requested file."""


class NotFoundError(StorageError):
    """Storage reported that the file does not exist, or is not accessible."""


class BucketNotFoundError(NotFoundError):
    exit_code = InputError.exit_code


class CorruptFileError(StorageError):
    """A project or cache file differs from what was written."""


class StaleInputError(StorageError):
    """A scene or a shard has changed since the run listed it."""


def format_truncated_list(names: Iterable[str], max_count: int = 5, separator: str = ", ") -> str:
    """Return the first `max_count` of `names`, and the number omitted."""
    names = list(names)
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return separator.join(names[:max_count]) + suffix
