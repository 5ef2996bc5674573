"""A control-plane node loses power, and nobody types: the time until etcd has three voters."""

# The fault suite's rig has no annotations.
# mypy: allow-untyped-calls

from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Harness
from tests.faults import heal

# Kubernetes' own `node-monitor-grace-period`, and then `fence_after`. No repair can begin sooner.
_WAITING = 50 + heal.FENCE_AFTER


def measure(harness: Harness) -> Iterator[Figure]:
    ours = []
    for _ in harness.runs("heal", 3):
        rig = harness.new_lab()
        rig.finish("bootstrap")
        ours.append(heal.lose_a_control_plane(rig)[1])
    what = "From a power cut to three voters, against the time that it must wait"
    yield Figure(what, "s", ours, [_WAITING] * len(ours))
