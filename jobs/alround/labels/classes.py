"""Maps the class names in label files to a project's classes."""

from collections.abc import Mapping, Sequence

from alround.errors import InputError, format_truncated_list
from alround_specs.fields import PLACEHOLDER_CLASS, normalise_class_name


class ClassNames:
    """A project's classes and aliases, oldest first. With none `listed`, every name is a class."""

    def __init__(self, listed: Sequence[str], aliases: Mapping[str, str] | None = None) -> None:
        self.listed = list(listed)
        self._class_keys = {normalise_class_name(name) for name in listed}
        self._class_by_alias: dict[str, str] = {}
        for alias, name in (aliases or {}).items():
            key = normalise_class_name(alias)
            # A class takes precedence over an earlier round's alias of the same name.
            if key in self._class_keys:
                continue
            # So does a later alias over an earlier one of its name, or that would close a cycle.
            self._class_by_alias.pop(key, None)
            if normalise_class_name(self.resolve_alias(name)) == key:
                self._class_by_alias.pop(normalise_class_name(name), None)
            if normalise_class_name(name) != key:
                self._class_by_alias[key] = name

    def with_classes(self, listed: Sequence[str]) -> "ClassNames":
        """Return the same aliases, for other classes."""
        return ClassNames(listed, self._class_by_alias)

    def resolve_alias(self, name: str) -> str:
        """Return the class at the end of the chain of aliases from `name`, without outer spaces."""
        for _ in self._class_by_alias:
            if (target := self._class_by_alias.get(normalise_class_name(name))) is None:
                break
            name = target
        return name.strip()

    def is_unknown(self, name: str) -> bool:
        """Return whether classes are listed and `name` is none of them, nor the placeholder."""
        key = normalise_class_name(self.resolve_alias(name))
        return bool(self.listed) and key != PLACEHOLDER_CLASS and key not in self._class_keys


def build_class_index(classes: Sequence[str]) -> dict[str, int]:
    """Return each class's index in `classes`, keyed by `normalise_class_name`."""
    return {normalise_class_name(name): index for index, name in enumerate(classes)}


def find_class_indices(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Return the indices in `classes` of the names that a user gave. Raises `InputError`."""
    class_index = build_class_index(classes)
    if unknown := [repr(name) for name in names if normalise_class_name(name) not in class_index]:
        raise InputError(
            f"--class: there is no class {format_truncated_list(unknown)}. The classes are "
            f"{format_truncated_list(classes, 30) or 'none'}."
        )
    return sorted({class_index[normalise_class_name(name)] for name in names})


def describe_unknown_classes(box_counts: Mapping[str, int]) -> str:
    """Return an error message, with no final full stop, from the box count of each class."""
    classes = (f"'{name}' ({count} boxes)" for name, count in box_counts.items())
    return (
        f"has classes that are not in spec.classes: {format_truncated_list(classes, 10)}. "
        "Add them to spec.classes, or map each to a class in spec.aliases"
    )
