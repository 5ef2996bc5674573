"""What the master's `saltern_care` option asks for."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta

from saltern.common.errors import InvalidInput
from saltern.config import values

OPTION = "saltern_care"
_KEYS = ("snapshot_hours", "renew", "skip")
_MOST_HOURS = 24 * 366


@dataclass(frozen=True)
class Policy:
    snapshot_interval: timedelta = timedelta(hours=6)  # zero for none
    renew: bool = True
    skip: Collection[str] = ()  # clusters

    @classmethod
    def read(cls, given: object) -> "Policy":
        if given is None:
            return cls()
        if not isinstance(given, dict):
            return cls() if values.flag(OPTION, given) else cls(timedelta(0), renew=False)
        if problems := values.unknown_keys(OPTION, map(str, given), _KEYS):
            raise InvalidInput(problems)
        return cls(
            _hours(given["snapshot_hours"]) if "snapshot_hours" in given else cls.snapshot_interval,
            values.flag(f"{OPTION}.renew", given.get("renew", cls.renew)),
            _names(given.get("skip") or []),
        )


def _hours(value: object) -> timedelta:
    if value is True or not isinstance(value, int | float) or not 0 <= value <= _MOST_HOURS:
        raise InvalidInput(
            f"{OPTION}.snapshot_hours: expected 0 to {_MOST_HOURS}, not {values.show(value)}."
        )
    return timedelta(hours=value)


def _names(value: object) -> list[str]:
    names = value if isinstance(value, list) else [value]
    return [values.text(f"{OPTION}.skip", name) for name in names]
