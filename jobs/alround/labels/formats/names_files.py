"""Recognises and reads the files that give class indices their names."""

import json
import posixpath
import re
from functools import lru_cache
from typing import Any, NamedTuple

import yaml

# In order of precedence, over each other and over any other names file of their directory.
STANDARD_NAMES = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names")
MAX_NAMES_FILE_BYTES = 1 << 20

_YAML_SUFFIXES = (".yaml", ".yml")
_FILE_NAME = re.compile(
    r".*\.(ya?ml|names|labels)"
    r"|(.*[-_.])?(class(es)?|labels?|names|categories)([-_]?(names?|list|map))?\.txt",
    re.I,
)
_NAMES_KEY = re.compile(r"^(names|[{ ]*\"names\") *:", re.M)
# Boxes, a DOTA header, a list of image paths, or a TensorFlow label map.
_OTHER_TEXT = re.compile(
    r"([-+\d.e]+[ \t,]+){2}[-+\d.]|(imagesource|gsd):|.*\.(jpe?g|png|tiff?|bmp)\b|item *\{", re.I
)
_NUMBERED_LINE = re.compile(r"(\d+)(?:\s*[:,]\s*|\s+)(.+)")


class NamesFile(NamedTuple):
    names: list[str]  # in index order
    keypoint_shape: tuple[int, ...] = ()  # Ultralytics' `kpt_shape`: keypoints, and values for each
    task: str = ""


def has_names_file_name(path: str) -> bool:
    return bool(_FILE_NAME.fullmatch(posixpath.basename(path)))


def is_names_file(path: str, content: bytes) -> bool:
    if posixpath.basename(path) in STANDARD_NAMES:
        return True
    if not has_names_file_name(path) or len(content) > MAX_NAMES_FILE_BYTES:
        return False
    text = content.decode(json.detect_encoding(content), "replace").strip()
    if path.lower().endswith(_YAML_SUFFIXES):
        return bool(_NAMES_KEY.search(text))
    return bool(text) and not _OTHER_TEXT.match(text[:400])


@lru_cache(maxsize=64)  # thousands of label files share one
def read_names_file(path: str, content: bytes) -> NamesFile:
    """Return the content of a YAML file, or of a text file with a name on each line."""
    try:
        text = content.decode(json.detect_encoding(content))
        if not path.lower().endswith(_YAML_SUFFIXES):
            return NamesFile(_parse_lines(text))
        # BaseLoader reads every scalar as a string, so that `no` is a name and not False.
        document = yaml.load(text, yaml.BaseLoader)
        keypoint_shape = tuple(map(int, document.get("kpt_shape") or ()))
        return NamesFile(_list_names(document["names"]), keypoint_shape, document.get("task", ""))
    except (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise ValueError(
            f"{path} must be UTF-8 text that names each class from 0, in `names` if it is YAML "
            f"({type(error).__name__}: {error})"
        ) from None


def _parse_lines(text: str) -> list[str]:
    lines = [line.strip() for line in text.strip().splitlines()]
    line_matches = list(filter(None, map(_NUMBERED_LINE.fullmatch, lines)))
    name_by_index = {line_match[1]: line_match[2] for line_match in line_matches}
    is_numbered = name_by_index.keys() == set(map(str, range(len(lines))))
    return _list_names(name_by_index) if is_numbered else lines


def _list_names(names: Any) -> list[str]:
    if isinstance(names, dict):
        names = [names[str(index)] for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise TypeError("not a list of names")
    return names
