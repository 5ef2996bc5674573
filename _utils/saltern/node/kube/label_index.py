"""Find the objects that a selector may match, without looking at all of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from saltern.node.kube.kubectl import Object
from saltern.node.kube.objects import labels, name_of

Label = tuple[str, str]


def needs(selector: Object) -> list[list[Label]]:
    """A match has a label of each of these lists. A Node's name counts as a label."""
    rules = [*selector.get("matchExpressions", []), *selector.get("matchFields", [])]
    return [
        *([pair] for pair in selector.get("matchLabels", {}).items()),
        *([(it["key"], value) for value in it["values"]] for it in rules if it["operator"] == "In"),
    ]


class LabelIndex:
    def __init__(self, items: Iterable[Object] = ()) -> None:
        self.items: list[Object] = []
        self._by_label: dict[Label, list[Object]] = defaultdict(list)
        for item in items:
            self.add(item)

    def add(self, item: Object) -> None:
        self.items.append(item)
        for label in (*labels(item).items(), ("metadata.name", name_of(item))):
            self._by_label[label].append(item)

    def having(self, label: Label) -> Sequence[Object]:
        return self._by_label.get(label, ())

    def rarest(self, selector: Object) -> list[Label] | None:
        """Of the selector's `needs`, the one that the fewest objects meet."""
        return min(
            needs(selector), key=lambda own: sum(map(len, map(self.having, own))), default=None
        )

    def candidates(self, *selectors: Object) -> Sequence[Object]:
        """Every object that matches one of the selectors, and maybe others."""
        found: list[Object] = []
        for selector in selectors:
            if (own := self.rarest(selector)) is None:
                return self.items
            found += (item for label in own for item in self.having(label))
        return found
