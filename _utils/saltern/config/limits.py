"""Bounds on a pillar's size, far above real use, so that no input makes validation slow."""

from collections.abc import Mapping

from saltern.common.errors import InvalidInput

MAX_NODES = 10_000
MAX_DEPTH = 32
MAX_VALUES = 500_000
MAX_CHARACTERS = 16 * 2**20


def check_size(raw: object) -> None:
    """Count a YAML alias once for each use, which stops alias bombs and loops too."""
    level, values, characters = [raw], 1, 0
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        for value in level:
            if isinstance(value, Mapping):
                below += [*value, *value.values()]
            elif isinstance(value, list | tuple):
                below += value
            elif isinstance(value, str):
                characters += len(value)
            elif isinstance(value, int) and value.bit_length() > 1024:
                raise InvalidInput("saltern: holds a number of over 300 digits. Put it in quotes.")
            if values + len(below) > MAX_VALUES or characters > MAX_CHARACTERS:
                raise InvalidInput(
                    f"saltern: is past the limit of {MAX_VALUES:,} keys and values, or "
                    f"{MAX_CHARACTERS:,} characters, with its YAML aliases expanded."
                )
        if not below:
            return
        level, values = below, values + len(below)
    raise InvalidInput(f"saltern: is nested deeper than the limit of {MAX_DEPTH} levels.")
