"""What a format's module declares, and the file that its reader receives."""

import codecs
import json
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pydantic_core

from alround.core.label_imports import VectorLayer
from alround.labels.files import LabelFileSet, get_suffix
from alround.labels.formats.shapes import ParsedImage

_HEAD_BYTES = 4096
_LEADING_SPACE = "\ufeff \t\r\n"
# It cannot be UTF-16 or UTF-32 if it matches as bytes, whatever it declares.
_XML_DECLARATION = re.compile(rb"\s*<\?xml[^>]*encoding\s*=\s*[\"'](?!utf)([\w-]+)", re.I)


class PredictionOptions(NamedTuple):
    """Given to a reader when a file is a model's output, which may then have scores."""

    classes: Sequence[str] = ()  # `spec.classes`. Empty if classes are ignored
    ids_document: Any = None  # the parsed file of `spec.detector.ids`
    needs_shapes: bool = True


@dataclass
class InputFile:
    """One file of a source, decoded on demand."""

    file_set: LabelFileSet
    path: str
    predictions: PredictionOptions | None = None  # None: it is read as labels
    is_examples: bool = False  # so classes are optional, and a user may have kept a model's boxes

    @property
    def content(self) -> bytes:
        return self.file_set.contents[self.path]

    @property
    def stem(self) -> str:
        return posixpath.splitext(posixpath.basename(self.path))[0]

    @cached_property
    def suffix(self) -> str:
        return get_suffix(self.path)

    @property
    def text(self) -> str:
        return self.content.decode(json.detect_encoding(self.content))

    @cached_property
    def head(self) -> str:
        """The start of the text, without a byte order mark or leading whitespace."""
        encoding = json.detect_encoding(self.content)
        return self.content[:_HEAD_BYTES].decode(encoding, "replace").lstrip(_LEADING_SPACE)

    @cached_property
    def json_document(self) -> Any:
        try:
            return pydantic_core.from_json(self.content)  # twice as fast as `json.loads`
        except ValueError:
            # This also accepts a byte order mark, UTF-16 and UTF-32, and reports any syntax error.
            return json.loads(self.content)

    @cached_property
    def root_tag(self) -> str | None:
        """The name of the first element, or None if the file is not XML."""
        tag_match = self.head.startswith("<") and re.search(r"<([A-Za-z]\w*)[\s>/]", self.head)
        return tag_match[1] if tag_match else None

    @cached_property
    def xml_root(self) -> ElementTree.Element:
        # Python's XML parser cannot decode multi-byte encodings, such as GBK.
        if declaration := _XML_DECLARATION.match(self.content):
            encoding = codecs.lookup(declaration[1].decode()).name
            text = self.content.decode("gbk" if encoding == "gb2312" else encoding)
        else:
            text = self.text
        return ElementTree.fromstring(text.lstrip(_LEADING_SPACE))

    def contains_text(self, text: str) -> bool:
        return text in self.content.decode(json.detect_encoding(self.content), "replace")

    def reject_as_labels(self, evidence: str) -> None:
        """Raise if the file is read as labels. `evidence` says where it has a score."""
        if self.predictions is None and not self.is_examples:
            raise ValueError(f"{evidence}, so it is a prediction and not a label")


class LabelFormat(NamedTuple):
    name: str  # a value of `LabelSource.format`
    description: str  # for messages
    suffixes: tuple[str, ...]
    read: Callable[[InputFile], Iterable[ParsedImage] | VectorLayer]
    matches_file: Callable[[InputFile], bool] | None = None  # tried on files that are not JSON
    matches_json: Callable[[Any], bool] | None = None  # tried on parsed JSON documents
    list_classes: Callable[[InputFile], list[str]] = lambda _: []  # those that a file declares
    has_class_indices: bool = False  # into `list_classes`, or else into `spec.classes`
    uses_voc_origin: bool = False  # an upright box includes its last pixel
    always_has_box: bool = False  # so an outline may only supplement it
    # By a label file's suffix: those of the files with its stem that are fetched with it.
    sidecar_suffixes: Mapping[str, tuple[str, ...]] = {}
    # Other files that are read. When one changes, the label file is read again.
    list_dependencies: Callable[[InputFile], list[bytes]] = lambda _: []
    # The next two fields decide a file's digest, which projects store.
    has_file_per_image: bool = False  # so the file's path is part of its meaning
    list_sidecars: Callable[[InputFile], list[bytes]] = lambda _: []
