"""Delete the binaries that neither a node's daemons nor a rollback of them would run."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from saltern.common import paths
from saltern.common.wording import listed
from saltern.components import HOST
from saltern.components.spec import Spec
from saltern.plan import actions
from saltern.plan.desired import Change, DesiredState
from saltern.plan.steps import Step
from saltern.record.contents import Assignments

_VERSION = re.compile(rf"{paths.BINARIES}/(?:kubernetes|etcd|cni|containerd|runc|helm)/\d[\w.+-]*")


def prune(desired: DesiredState, scope: Sequence[str], changes: Sequence[Change]) -> list[Step]:
    observed, by_node, unused = desired.observed, defaultdict(list), defaultdict(list)
    for change in changes:
        by_node[change.node].append(change)
    for node in scope:
        present = set(filter(_VERSION.fullmatch, observed.hosts[node].binaries))
        held = observed.record.assignments.get(node, Assignments())
        for spec in _specs_afterwards(held, by_node[node], desired.component_names(node)):
            present -= _versions_in(spec) if present else set()
        if present:
            unused[tuple(sorted(present))].append(node)
    return [
        Step(
            f"delete the binaries of {listed(map(_short, directories))} from {listed(nodes)}",
            dict.fromkeys(nodes, (actions.Prune(directories),)),
            observed.timeout("step"),
        )
        for directories, nodes in unused.items()
    ]


def _short(directory: str) -> str:
    return directory.removeprefix(f"{paths.BINARIES}/")


def _specs_afterwards(
    held: Assignments, changes: Sequence[Change], names: Sequence[str]
) -> Iterable[Spec]:
    current = {name: each.spec for name, each in held.current.items()}
    previous = {name: each.spec for name, each in held.previous.items()}
    for change in changes:
        if change.stamped and change.alters_spec:
            previous[change.component] = current.get(change.component, Spec())
        current[change.component] = change.spec
    previous.pop(HOST, None)  # it would download again whatever it lacks
    return (spec for part in (current, previous) for name, spec in part.items() if name in names)


def _versions_in(spec: Spec) -> set[str]:
    texts = [
        *(download.path for download in spec.downloads),
        *(file.text for file in spec.files.values()),
        *map(str, spec.inputs.values()),
    ]
    return {path for text in texts for path in _VERSION.findall(text)}
