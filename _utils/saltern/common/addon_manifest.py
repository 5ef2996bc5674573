"""Which objects a site's manifest holds. Its text goes to kubectl as it was written."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from saltern.common.errors import InvalidInput


class Reference(NamedTuple):
    api_version: str
    kind: str
    namespace: str  # empty if the manifest gives none
    name: str

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace and f'{self.namespace}/'}{self.name}"


def references(text: str) -> list[Reference]:
    """In the manifest's order. No message quotes it, since it may hold Secrets."""
    try:
        # This loader guesses no types, so it takes whatever Kubernetes' own parser does.
        documents = list(yaml.load_all(text, yaml.CBaseLoader))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InvalidInput(
            f"is not valid YAML{f' at line {mark.line + 1}' if mark else ''}."
        ) from None
    return [_reference(number, item) for number, item in enumerate(_objects(documents), start=1)]


def _objects(documents: list[Any]) -> Iterator[Any]:
    for document in documents:
        if isinstance(document, dict) and str(document.get("kind")).endswith("List"):
            yield from document.get("items") or () if "items" in document else [document]
        elif document not in ("", "null"):
            yield document


def _reference(number: int, item: Any) -> Reference:
    given = item if isinstance(item, dict) else {}
    metadata = given["metadata"] if isinstance(given.get("metadata"), dict) else {}
    fields = {key: given.get(key) for key in ("apiVersion", "kind")}
    for key, value in {**fields, "metadata.name": metadata.get("name")}.items():
        if not value or not isinstance(value, str):
            raise InvalidInput(f"object {number} has no {key}.")
    namespace = str(metadata.get("namespace", ""))
    return Reference(given["apiVersion"], given["kind"], namespace, metadata["name"])
