"""What flows need from Salt. The master's adapter provides it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol


@dataclass(frozen=True)
class Call:
    """One execution function. Every minion can read its arguments, so they hold no secret."""

    function: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    bulky: bool = False  # its result stays out of the job cache
    fresh_pillar: bool = False  # it reads the running step, which no pillar cache has
    secret: bytes = field(default=b"", repr=False)  # it arrives as the argument `encrypted`


@dataclass(frozen=True)
class Reply:
    value: Any = None
    ok: bool = False
    silence: str = ""  # why nothing came back
    # On the master's clock, the function ran between these two moments.
    sent: float = 0.0
    received: float = 0.0


class Fleet(Protocol):
    def call(self, calls: Mapping[str, Call], timeout: float) -> dict[str, Reply]:
        """Run each minion's call, all at once. Every minion is in the result by `timeout`."""

    def delete_key(self, minion: str) -> None: ...
