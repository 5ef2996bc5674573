"""The CPU that a rehearsal takes to foresee every node's drain, for 50,000 Pods against 5,000."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import Harness
from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.node.kube.kubectl import Kubectl, Object
from saltern.node.kube.objects import REQUIRED
from saltern.node.kube.workloads import foresee

MANY, FEW = 50_000, 5_000
_PER_NODE, _PER_APP = 50, 5
_HOSTNAME = "kubernetes.io/hostname"
_READY = [{"type": "Ready", "status": "True"}]


def measure(harness: Harness) -> Iterator[Figure]:
    for apart in (False, True):
        with tempfile.TemporaryDirectory(prefix="saltern-bench-") as name:
            many, few = (_stand_in(Path(name, str(count)), count, apart) for count in (MANY, FEW))
            pairs = [(_cost(many, MANY), _cost(few, FEW)) for _ in harness.runs("rehearsal", 5)]
        ours, baseline = zip(*pairs, strict=True)
        what = f"CPU of a rehearsal, {MANY:,} Pods against {FEW:,}{', with anti-affinity' * apart}"
        yield Figure(what, "s", ours, baseline, most_ratio=12)


def _cost(kubectl: Kubectl, pods: int) -> float:
    start, batches = time.process_time(), [[f"n{number}"] for number in range(pods // _PER_NODE)]
    if found := foresee(kubectl, Deadline(120), batches, [], []):
        raise SalternError(f"Every Pod can move, but the rehearsal found {found[0]}.")
    return time.process_time() - start


def _stand_in(path: Path, pods: int, apart: bool) -> Kubectl:
    """A kubectl that prints a cluster with one namespace, and a budget for each app."""
    nodes = pods // _PER_NODE
    items = [
        *(_node(f"n{number}") for number in range(nodes)),
        *(_pod(number, f"n{number % nodes}", apart) for number in range(pods)),
        *(_budget(f"app{number}") for number in range(pods // _PER_APP)),
    ]
    path.with_suffix(".json").write_text(json.dumps({"kind": "List", "items": items}))
    path.write_text(f'#!/bin/sh\nexec cat "{path}.json"\n')
    path.chmod(0o755)
    return Kubectl(str(path))


def _node(name: str) -> Object:
    metadata = {"name": name, "labels": {_HOSTNAME: name}}
    return {"kind": "Node", "metadata": metadata, "spec": {}, "status": {"conditions": _READY}}


def _pod(number: int, node: str, apart: bool) -> Object:
    app = f"app{number // _PER_APP}"
    term = {"topologyKey": _HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
    return {
        "kind": "Pod",
        "metadata": {
            "name": f"p{number}",
            "namespace": "prod",
            "uid": str(number),
            "labels": {"app": app},
            "ownerReferences": [{"controller": True, "kind": "ReplicaSet", "name": app}],
        },
        "spec": {
            "nodeName": node,
            "containers": [{"name": "main", "image": "registry.example.com/app:1"}],
            **({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}} if apart else {}),
        },
        "status": {"phase": "Running", "conditions": _READY},
    }


def _budget(app: str) -> Object:
    return {
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "prod"},
        "spec": {"selector": {"matchLabels": {"app": app}}},
        "status": {"disruptionsAllowed": 1},
    }
