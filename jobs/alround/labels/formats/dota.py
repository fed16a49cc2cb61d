"""Reads DOTA's text: a file per image, or the benchmark's results, with a file per class."""

import re

from alround.labels.formats.interface import InputFile, LabelFormat
from alround.labels.formats.shapes import ParsedImage, add_polygon

_FLOAT = r"[-+]?[\d.]+(?:e[-+]?\d+)?"
_LINE = re.compile(rf"(?:{_FLOAT}[ \t,]+){{8,9}}[^\d\s.+,-]|(imagesource|gsd):", re.I)
_HEADER = re.compile(r"\s*(imagesource|gsd|acquisition dates?) *:", re.I)
_SCORE = re.compile(r"[01]?\.\d+|\d(\.\d+)?e[-+]\d+", re.I)
# Task 1 has four corners, and task 2 has xmin, ymin, xmax and ymax.
_RESULTS_STEM = re.compile(r"task([12])_(.+)", re.I)
_RESULTS_LINE = re.compile(rf"\S*[^\d\s.+-].*?(?:[ \t]+{_FLOAT}){{5}}[ \t]*(?:[\r\n]|$)", re.I)
_MAX_MATCHED_CHARACTERS = 400


def _is_dota(file: InputFile) -> bool:
    return file.suffix == ".txt" and bool(
        _match_results(file) or _LINE.match(file.head[:_MAX_MATCHED_CHARACTERS])
    )


def _match_results(file: InputFile) -> re.Match[str] | None:
    """An image may be named task1_a too, so among labels a line must start with a name."""
    stem_match = _RESULTS_STEM.fullmatch(file.stem)
    if not stem_match:
        return None
    start = file.head[:_MAX_MATCHED_CHARACTERS]
    is_results = not _LINE.match(start) and (file.predictions or _RESULTS_LINE.match(start))
    return stem_match if is_results else None


def _read_file(file: InputFile) -> list[ParsedImage]:
    if stem_match := _match_results(file):
        file.reject_as_labels("its name and lines are those of the benchmark's results")
        return _read_results(file.text, 8 if stem_match[1] == "1" else 4, stem_match[2])
    image = ParsedImage(file.stem)
    for line_number, line in enumerate(file.text.splitlines(), 1):
        if not (fields := line.replace(",", " ").split()):
            continue
        if ":" in line and _HEADER.match(line):
            continue
        if ":" in fields[0]:
            image.unread.append(f"line {line_number}")
            continue
        if len(fields) < 9:
            raise ValueError(
                f"line {line_number} has {len(fields)} fields, and needs 8 coordinates and a class"
            )
        class_words, score = fields[8:], None
        if len(fields) == 10 and fields[9] == "0":  # most lines, so this saves time
            del class_words[1]
        elif len(class_words) > 1:
            class_words, score = _split_score(class_words, is_prediction=bool(file.predictions))
        if score:
            file.reject_as_labels(f"line {line_number} has the confidence {score}")
        add_polygon(image, list(map(float, fields[:8])), " ".join(class_words))
        if file.predictions:
            image.set_score(score)
    return [image]


def _split_score(words: list[str], *, is_prediction: bool) -> tuple[list[str], str | None]:
    """Return the class and any score, in either order, without the difficulty flag."""
    flag = words.pop() if words[-1].isdigit() else None
    if len(words) > 1:
        if _SCORE.fullmatch(words[-1]):
            score = words.pop()
            return words[:-1] if len(words) > 1 and words[-1] in ("0", "1", "2") else words, score
        if _SCORE.fullmatch(words[0]):
            return words[1:], words[0]
    return words, flag if is_prediction and flag == "1" else None


def _read_results(text: str, coordinate_count: int, class_name: str) -> list[ParsedImage]:
    images: dict[str, ParsedImage] = {}
    for line_number, line in enumerate(text.splitlines(), 1):
        if not (fields := line.strip().rsplit(maxsplit=coordinate_count + 1)):
            continue
        if len(fields) < coordinate_count + 2:
            raise ValueError(
                f"line {line_number} has {len(fields)} fields, and needs an image, a score and "
                f"{coordinate_count} coordinates"
            )
        name, score, *coordinates = fields
        if name not in images:
            images[name] = ParsedImage(name)
        add_polygon(images[name], list(map(float, coordinates)), class_name)
        images[name].set_score(score)
    return list(images.values())


DOTA = LabelFormat(
    "dota", "DOTA", (".txt",), _read_file, matches_file=_is_dota, has_file_per_image=True
)
