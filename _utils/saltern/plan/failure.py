"""How a step fails on its nodes."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from saltern.common.errors import SalternError
from saltern.common.wording import listed

_CAUSES_SHOWN = 3


class StepFailed(SalternError):
    def __init__(
        self, causes: Mapping[str, str], silent: Collection[str] = (), blamed: Collection[str] = ()
    ) -> None:
        """`causes` is by the minion that ran the job. `blamed` are Nodes that it found at fault."""
        nodes = defaultdict(list)
        for node, cause in sorted(causes.items()):
            nodes[cause].append(node)
        lines = [f"{listed(names, most=10)}: {cause}" for cause, names in nodes.items()]
        if len(lines) > _CAUSES_SHOWN:
            rest = [node for names in list(nodes.values())[_CAUSES_SHOWN:] for node in names]
            lines[_CAUSES_SHOWN:] = [f"{listed(rest, most=10)} failed too."]
        super().__init__("\n".join(lines))
        self.causes = causes
        self.silent = silent
        self.blamed = blamed


class NoVerdict(StepFailed):
    """The nodes that try a gate went silent, which says nothing about the daemons on trial."""
