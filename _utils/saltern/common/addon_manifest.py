"""Which objects a site's manifest holds, for the master, which has no kubectl to ask.

No message quotes a value, since a manifest may hold Secrets.
"""

import functools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from saltern.common.errors import InvalidInput

MAX_CHARACTERS = 16 * 2**20  # with its aliases expanded
MAX_DEPTH = 200

_SEPARATOR = re.compile(r"(?m)^---[ \t]*(?:#.*)?$")
_NULLS = ("", "~", "null", "Null", "NULL")


class Reference(NamedTuple):
    api_version: str
    kind: str
    namespace: str  # empty if the manifest gives none
    name: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace and f'{self.namespace}/'}{self.name}"


class Contents(NamedTuple):
    references: Sequence[Reference]  # in the manifest's order
    ambiguities: Sequence[str]  # kubectl would settle these by dropping something


@functools.lru_cache(maxsize=64)
def read(text: str) -> Contents:
    parser = _Parser()
    objects = [item for document in parser.documents(text) for item in _objects(document)]
    found = [_reference(number, item) for number, item in enumerate(objects, start=1)]
    return Contents(found, parser.ambiguities)


def references(text: str) -> Sequence[Reference]:
    return read(text).references


class _Open(NamedTuple):
    """A mapping or a list whose end has not come yet."""

    start: Any  # its event
    characters_before: int
    items: list[Any]


@dataclass
class _Parser:
    """PyYAML's loaders hide repeated keys, refuse a reused anchor, and have no limits."""

    ambiguities: list[str] = field(default_factory=list)
    _characters: int = 0
    _line: int = 1  # of the document's start

    def documents(self, text: str) -> Iterator[Any]:
        try:
            yield from self._json(text)
        except (ValueError, RecursionError):
            self.ambiguities.clear()
            for document in _SEPARATOR.split(text):
                yield from self._yaml(document.replace("\n\ufeff", "\n", 1))
                self._line += document.count("\n")

    def _json(self, text: str) -> list[Any]:
        decoder = json.JSONDecoder(object_pairs_hook=lambda pairs: self._mapping(pairs, ""))
        found, position = [], 0
        while start := re.compile(r"\S").search(text, position):
            document, position = decoder.raw_decode(text, start.start())
            found.append(document)
        return found

    def _yaml(self, text: str) -> list[Any]:
        try:
            return self._build(yaml.parse(text, yaml.CBaseLoader))
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            where = f" at line {self._line + mark.line}" if mark else ""
            raise InvalidInput(f"is not valid YAML{where}.") from None

    def _build(self, events: Iterator[Any]) -> list[Any]:
        stack, anchors = [_Open(None, 0, [])], dict[str, tuple[Any, int]]()
        for event in events:
            start, before, value = event, self._characters, None
            if isinstance(event, yaml.ScalarEvent):
                value = None if event.implicit[0] and event.value in _NULLS else event.value
                self._characters += len(event.value) + 1
            elif isinstance(event, yaml.CollectionStartEvent):
                stack.append(_Open(event, before, []))
                self._characters += 1
                if len(stack) > MAX_DEPTH:
                    raise InvalidInput(f"is nested deeper than the limit of {MAX_DEPTH} levels.")
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                start, before, items = stack.pop()
                value = self._collection(start, items)
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise yaml.MarkedYAMLError(problem_mark=start.start_mark)
                value, characters = anchors[str(event.anchor)]
                self._characters += characters
            else:
                continue
            if self._characters > MAX_CHARACTERS:
                raise InvalidInput(
                    f"is past the limit of {MAX_CHARACTERS >> 20} MiB, with its aliases expanded."
                )
            if start.anchor:
                anchors[start.anchor] = value, self._characters - before
            stack[-1].items.append(value)
        return stack[0].items

    def _collection(self, start: Any, items: list[Any]) -> Any:
        if isinstance(start, yaml.SequenceStartEvent):
            return items
        keys = items[::2]
        if any(isinstance(key, dict | list) for key in keys):  # such as a template's {{ x }}
            raise yaml.MarkedYAMLError(problem_mark=start.start_mark)
        where = f" at line {self._line + start.start_mark.line}"
        return self._mapping(list(zip(keys, items[1::2], strict=True)), where)

    def _mapping(self, pairs: Sequence[tuple[Any, Any]], where: str) -> dict[Any, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            counts = Counter(key for key, _ in pairs if key != "<<")
            for key in [key for key, count in counts.items() if count > 1][:1]:
                cure = "Is a `---` missing?" if counts["kind"] > 1 else "Keep one."
                shown = f"`{key}`" if re.fullmatch(r"[\w./-]{1,80}", str(key)) else "a key"
                self.ambiguities.append(f"the mapping{where} has {shown} twice. {cure}")
        if "<<" not in found:
            return found
        found = {}
        for key, value in pairs:  # in their order: for kubectl, a merge overrides earlier keys
            merged = reversed(value) if isinstance(value, list) else [value]
            for part in merged if key == "<<" else [{key: value}]:
                found.update(part if isinstance(part, dict) else {})
        return found


def _objects(document: Any) -> list[Any]:
    """Its `items` make a list, whatever its kind is called."""
    if isinstance(document, dict) and "items" in document:
        return document["items"] if isinstance(document["items"], list) else []
    return [] if document is None else [document]


def _reference(number: int, item: Any) -> Reference:
    given = item if isinstance(item, dict) else {}
    metadata = given["metadata"] if isinstance(given.get("metadata"), dict) else {}
    fields = {key: given.get(key) for key in ("apiVersion", "kind")}
    for key, value in {**fields, "metadata.name": metadata.get("name")}.items():
        if not value or not isinstance(value, str):
            raise InvalidInput(f"object {number} has no {key}.")
    if not isinstance(namespace := metadata.get("namespace") or "", str):
        raise InvalidInput(f"object {number} has a namespace that is not text.")
    return Reference(given["apiVersion"], given["kind"], namespace, metadata["name"])
