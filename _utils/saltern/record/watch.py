"""What `saltern.heal` remembers between its runs. Losing it only starts the clocks again."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

# After a longer gap between two runs, nobody knows whether a minion answered meanwhile.
_LONGEST_GAP = timedelta(minutes=5)


@dataclass(frozen=True)
class Watch:
    asked: datetime | None = None  # when the minions were last pinged
    silent_since: Mapping[str, datetime] = field(default_factory=dict)
    said: str = ""  # the last decision that was announced
    refused: bool = False  # the last repair was refused

    def current(self, now: datetime) -> "Watch":
        is_recent = self.asked is not None and self.asked <= now < self.asked + _LONGEST_GAP
        return self if is_recent else replace(self, silent_since={})

    def after_ping(self, sent: datetime, silent: Collection[str]) -> "Watch":
        known = self.current(sent).silent_since
        return replace(self, asked=sent, silent_since={it: known.get(it, sent) for it in silent})

    def to_dict(self) -> dict[str, Any]:
        since = {node: time.isoformat() for node, time in self.silent_since.items()}
        return {**vars(self), "asked": self.asked and self.asked.isoformat(), "silent_since": since}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Watch":
        since = {node: datetime.fromisoformat(time) for node, time in data["silent_since"].items()}
        asked = data["asked"] and datetime.fromisoformat(data["asked"])
        return cls(asked, since, str(data["said"]), bool(data["refused"]))
