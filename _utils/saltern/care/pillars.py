"""Find a recorded cluster's pillar, with nobody there to say which environment has it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from saltern.care.due import RECENT_FLOWS
from saltern.common import commands
from saltern.common.commands import Route
from saltern.common.errors import Refused, SalternError
from saltern.common.model import Cluster
from saltern.common.wording import listed
from saltern.record.store import Store


class Pillars:
    """`read` compiles the master's pillar. It is called once for each route."""

    def __init__(
        self, read: Callable[[Route], Cluster], default: Route, environments: Sequence[str]
    ) -> None:
        self._read, self._default = read, default
        self._others = [replace(default, pillarenv=name) for name in environments]
        self._found: dict[Route, Cluster | SalternError] = {}

    def of(self, store: Store) -> tuple[Route, Cluster]:
        """Look in the last flow's environment, or else in the only one that has the cluster."""
        name = store.directory.name
        for routes in (self._of_last_flow(store), [self._default], self._others):
            having = {route: pillar for route in routes if (pillar := self._named(name, route))}
            if len(having) == 1:
                return having.popitem()
            if having:
                where = listed(str(route.pillarenv) for route in having)
                raise _unknown(f"the pillar environments {where} each define cluster {name}.")
        details = [
            f"{route.pillarenv or 'With no pillarenv'}: {getattr(error, 'reason', error)}"
            for route, error in self._found.items()
            if isinstance(error, SalternError)
        ]
        raise _unknown(f"no pillar that the master can read defines cluster {name}.", details)

    def _of_last_flow(self, store: Store) -> list[Route]:
        entries = [it for it in store.history(RECENT_FLOWS).values() if "saltenv" in it]
        return [
            replace(self._default, pillarenv=entry["pillarenv"], saltenv=entry["saltenv"])
            for entry in entries[-1:]
        ]

    def _named(self, name: str, route: Route) -> Cluster | None:
        if route not in self._found:
            commands.ROUTE.set(route)
            try:
                self._found[route] = self._read(route)
            except SalternError as error:
                self._found[route] = error
        found = self._found[route]
        return found if isinstance(found, Cluster) and found.name == name else None


def _unknown(reason: str, details: Sequence[str] = ()) -> Refused:
    return Refused(
        reason,
        "Scheduled jobs read the pillar that the cluster's last flow read. Correct that pillar, or "
        "run a flow with the right one:",
        "salt-run saltern.renew pillarenv=NAME",
        details=details,
    )
