"""What a restore has to do about a snapshot from before the cluster turned to dual stack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from saltern.common.model import CONTROL_PLANE, Node, Settings, is_dual_stack
from saltern.flows.restore.source import Source
from saltern.plan import kubernetes
from saltern.plan.desired import DesiredState
from saltern.plan.steps import Step


@dataclass(frozen=True)
class SingleStack:
    desired: DesiredState
    source: Source
    pod_hosts: Sequence[Node]  # those that answer

    @cached_property
    def _dual(self) -> Settings | None:
        """None unless every controller manager takes two subnets, and the snapshot has one."""
        servers = self.desired.state.holders(CONTROL_PLANE)
        own = [self.desired.context(name, "controller_manager").settings for name in servers]
        is_due = all(map(is_dual_stack, own)) and not is_dual_stack(
            self.source.record.state.settings
        )
        return own[0] if is_due else None

    def before_kubelets(self) -> Iterator[Step]:
        if settings := self._dual:
            nodes = [it.node for it in self.desired.state.nodes.values() if it.node.runs_kubelet]
            yield kubernetes.add_pod_cidrs(self.desired.observed, nodes, settings)

    def after_addons(self) -> Iterator[Step]:
        """flanneld ignores a family that a peer adds after its own start."""
        if self._dual and self.pod_hosts:
            yield kubernetes.replace_pods(self.desired.observed, self.pod_hosts)

    def warnings(self) -> Iterator[str]:
        if self._dual:
            yield (
                "The snapshot is from before dual stack, so its Services have one family. Replace "
                "each Pod that starts with one address during the restore."
            )
