"""Print the ``text`` of a Saltern runner's result.

A runner can set the exit code only by returning a mapping, and Salt's own outputters would show
all of that mapping.
"""

from collections.abc import Mapping
from typing import Any


def output(data: Mapping[str, Any], **_options: object) -> str:
    return str(data["text"])
