"""Where else a Pod could run, by selectors, taints, anti-affinity and volumes.

Free resources are not counted. No answer takes a look at every Pod or every Node.
"""

import copy
import itertools
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

from saltern.node.kube import objects
from saltern.node.kube.kubectl import Object
from saltern.node.kube.label_index import LabelIndex
from saltern.node.kube.objects import labels, name_of, namespace_of, node_of

# For one term of an anti-affinity: its topology key, and the Nodes with such Pods in each domain.
Taken = tuple[str, Mapping[str, set[str]]]


class Placement:
    def __init__(self, nodes: Mapping[str, Object], pods: Mapping[str, LabelIndex]) -> None:
        """`pods` are by namespace."""
        self._nodes, self._pods = nodes, pods
        self.schedulable = LabelIndex(
            node
            for node in nodes.values()
            if objects.is_ready(node) and not node["spec"].get("unschedulable")
        )
        self._taken: dict[str, Taken] = {}
        self._free: dict[str, Iterator[Object]] = {}  # shared by the Pods that ask for the same

    def can_move(self, pod: Object, volumes: Sequence[Object], without: Collection[str]) -> bool:
        """Whether a schedulable Node that is not in `without` would take it."""
        spec, here = pod["spec"], node_of(pod)
        asked = [spec.get(key) for key in ("nodeSelector", "affinity", "tolerations")]
        key = json.dumps([namespace_of(pod), asked, list(map(name_of, volumes))])
        taken = [self._taken_by(namespace_of(pod), term) for term in _anti_affinity(spec)]
        suits = partial(_suits, spec, volumes, taken)
        if key not in self._free:
            candidates = min(map(self._candidates, _choices(spec, volumes)), key=len)
            [self._free[key]] = itertools.tee(filter(partial(suits, ""), candidates), 1)
        # The Pods on its own Node leave too, so they keep it out of no domain.
        own = labels(self._nodes[here])
        beside = (
            node
            for name, domains in taken
            if name in own and domains.get(own[name]) == {here}
            for node in self.schedulable.having((name, own[name]))
        )
        found = itertools.chain(copy.copy(self._free[key]), filter(partial(suits, here), beside))
        return any(name_of(node) not in without for node in found)

    def _candidates(self, selectors: Sequence[Object]) -> Sequence[Object]:
        return self.schedulable.candidates(*selectors)

    def _taken_by(self, namespace: str, term: Object) -> Taken:
        """Only Pods of its own namespace are counted."""
        if (key := json.dumps([namespace, term])) not in self._taken:
            topology, domains = term["topologyKey"], defaultdict(set)
            for other in self._pods[namespace].candidates(selector := term["labelSelector"]):
                host = self._nodes.get(node_of(other))
                domain = labels(host).get(topology) if host else None
                is_there = domain is not None and not objects.finished(other)
                if is_there and objects.selects(selector, other):
                    domains[str(domain)].add(node_of(other))
            self._taken[key] = topology, domains
        return self._taken[key]


def reaches(node: Object, volume: Object) -> bool:
    required = volume["spec"].get("nodeAffinity", {}).get("required")
    return not required or objects.matches_node(required, node)


def is_local(volume: Object, nodes: LabelIndex, without: Collection[str]) -> bool:
    """Whether only those `without` have its data. A hostPath with no affinity mounts anywhere."""
    if "nodeAffinity" not in volume["spec"]:
        return "hostPath" in volume["spec"]
    others = (node for node in nodes.candidates(*terms(volume)) if name_of(node) not in without)
    return not any(reaches(node, volume) for node in others)


def terms(volume: Object) -> list[Object]:
    required = volume["spec"].get("nodeAffinity", {}).get("required", {})
    return list(required.get("nodeSelectorTerms", [{}]))


def _choices(spec: Object, volumes: Iterable[Object]) -> Iterator[Sequence[Object]]:
    """Lists of selectors. A Node that takes the Pod matches one of each list."""
    yield [{"matchLabels": spec.get("nodeSelector", {})}]
    if required := spec.get("affinity", {}).get("nodeAffinity", {}).get(objects.REQUIRED):
        yield required["nodeSelectorTerms"]
    yield from map(terms, volumes)


def _anti_affinity(spec: Object) -> list[Object]:
    found = spec.get("affinity", {}).get("podAntiAffinity", {}).get(objects.REQUIRED, [])
    return [term for term in found if "labelSelector" in term]


def _suits(
    spec: Object, volumes: Sequence[Object], taken: Sequence[Taken], emptied: str, node: Object
) -> bool:
    own = labels(node)
    return (
        all(domains.get(own[key], set()) <= {emptied} for key, domains in taken if key in own)
        and objects.fits(spec, node)
        and all(reaches(node, volume) for volume in volumes)
    )
