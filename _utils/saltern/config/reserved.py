"""The parts of a daemon's configuration that are not the user's to change."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from saltern.common import overlay
from saltern.config import values


class Only(NamedTuple):
    """It may be written, as in a file from another tool, with the value that it has anyway."""

    value: object


# The keys that lead to a part -> its one value, or the setting to use instead, or None.
Table = Mapping[tuple[str, ...], Only | str | None]


def problems(key: str, config: Mapping[str, Any], table: Table) -> Iterator[str]:
    for path, value in overlay.leaves(config):
        # A value above a part, such as null, replaces it too.
        hits = (part for part in table if part[: len(path)] == path[: len(part)])
        if (part := next(hits, None)) is None:
            continue
        rule, where = table[part], values.child(key, ".".join(path[: len(part)]))
        if isinstance(rule, Only):
            if (path, value) != (part, rule.value):
                yield f"{where}: Saltern needs {'.'.join(part)} to be {values.show(rule.value)}."
        else:
            advice = f"Set {rule} instead." if rule else "Remove it."
            yield f"{where}: Saltern must control this. {advice}"
