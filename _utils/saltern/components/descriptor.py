"""Everything that flows, checks and status need to know about one component."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from saltern.common.model import Node, Settings
from saltern.components import repointing
from saltern.components.spec import RenderContext, Spec


class Stage(Enum):
    """When a component starts or restarts. A rollout takes the stages in this order."""

    HOST = auto()
    ETCD = auto()
    ETCD_PROXY = auto()
    API = auto()
    ACCESS = auto()
    CONTROLLERS = auto()
    PODS = auto()
    ADDONS = auto()


class Gate(Enum):
    """What the cluster must show before a changed component passes on a node."""

    WRITE = "takes a write"
    API = "serves workloads, kubelets and controllers"
    CONTROLLERS = "turns a Deployment into Pods, as the leader"
    SCHEDULING = "binds a Pod, as the leader"
    PODS = "starts a new Pod and keeps the old ones"
    SERVICES = "reaches a new Service"


@dataclass(frozen=True, kw_only=True)
class Component:
    name: str  # in the record, in stamps, and of its directory on a node
    label: str  # what operators call it
    roles: Collection[str]  # a node with any of these runs it
    stage: Stage
    render: Callable[[RenderContext], Spec]
    enabled: Callable[[Settings], bool] = lambda settings: True
    # Another component on its node, whose settings say whether it is enabled. Else the host's do.
    follows: str | None = None
    unit: str | None = None
    packaged: bool = False  # its unit comes with a package, and is not Saltern's to write
    ports: Callable[[Node, Settings], Sequence[int]] = lambda node, settings: ()
    health_url: Callable[[RenderContext], str] | None = None
    gate: Gate | None = None
    lease: Callable[[Settings], str] | None = None  # its name, if it elects a leader
    version_lag: int | None = None  # how many minors it may be behind the newest API server
    drains: Callable[[Spec, Spec], bool] = lambda old, new: False  # before that restart
    restarts: Callable[[Spec, Spec], bool] = lambda old, new: True  # or it notices by itself
    optional: bool = False  # with nothing to do, its spec is empty and no node is given it
    # Of (recorded, rendered): the recorded spec, with only what it says of the cluster's nodes
    # brought up to date. Only an update gives a running component the whole rendered spec.
    repoint: Callable[[Spec, Spec], Spec] = lambda recorded, rendered: recorded

    @property
    def sls(self) -> str:
        """It puts the component's files in place, starts it and holds its health gate."""
        return f"saltern.{self.name.replace('addon_', 'addons.')}"

    @property
    def names_nodes(self) -> bool:
        return self.repoint is not Component.repoint

    def kept(self, recorded: Spec, rendered: Spec) -> Spec:
        """The recorded spec, repointed, and with the keyring as it is now."""
        if recorded == rendered:
            return recorded
        return repointing.rekeyed(self.repoint(recorded, rendered), rendered)

    def runs_on(self, node: Node, settings: Settings) -> bool:
        return not node.roles.isdisjoint(self.roles) and self.enabled(settings)

    def spec(self, context: RenderContext) -> Spec:
        spec = self.render(context)
        gate = {"health_url": self.health_url(context)} if self.health_url else {}
        return replace(spec, unit=self.unit, inputs={**spec.inputs, **gate})
