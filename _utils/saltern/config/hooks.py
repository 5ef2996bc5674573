"""The `hooks` section: the site's own states, and where each runs."""

from typing import Any

from saltern.config import values

NAMES = (
    *("before_join", "before_drain", "after_drain"),
    *("after_return", "after_removal", "after_flow", "fence"),
)

sls = values.matching(r"[\w-]+(?:[./][\w-]+)*", "the name of one SLS, such as os.patches")


def entries(key: str, value: object) -> list[dict[str, Any]]:
    """A list of entries, or one by itself."""
    is_one = isinstance(value, str | dict)
    return values.list_of(_entry)(key, [value] if is_one else value)


def _entry(key: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {"sls": sls(key, value), "node": None}
    readers = {"sls": sls, "node": values.optional(values.text)}
    given = values.mapping(key, value)
    problems = values.Problems(values.unknown_keys(key, given, readers))
    entry = {
        name: problems.read(reader, f"{key}.{name}", given.get(name))
        for name, reader in readers.items()
    }
    problems.raise_any()
    return entry
