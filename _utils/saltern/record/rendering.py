"""The specs that today's templates give for a recorded cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from saltern import components
from saltern.common.model import ADMIN, CONTROL_PLANE, ETCD, Cluster, Settings
from saltern.common.pki import Keyring
from saltern.components import HOST
from saltern.components.spec import RenderContext, Spec, Topology
from saltern.record.state import State


def topology_of(state: State) -> Topology:
    nodes = [entry.node for _, entry in sorted(state.nodes.items())]
    mtus = [entry.machine.mtu for entry in state.nodes.values() if entry.node.runs_kubelet]
    return Topology(
        etcd_members=tuple(node for node in nodes if ETCD in node.roles),
        api_servers=tuple(node for node in nodes if CONTROL_PLANE in node.roles),
        mtu=min(mtus, default=0),
        admins=tuple(node for node in nodes if ADMIN in node.roles),
    )


@dataclass
class Renderer:
    state: State
    keyring: Keyring
    topology: Topology
    options: Settings
    _clusters: dict[str, Cluster] = field(default_factory=dict, init=False)

    def context(self, node: str, settings_id: str) -> RenderContext:
        state, entry = self.state, self.state.nodes[node]
        if settings_id not in self._clusters:
            self._clusters[settings_id] = state.as_cluster(settings_id, self.options)
        cluster = self._clusters[settings_id]
        return RenderContext(
            cluster, state.id, entry.node, entry.machine, self.topology, self.keyring
        )

    def specs(self, node: str, settings_ids: Mapping[str, str]) -> dict[str, Spec]:
        """The spec of each component in `settings_ids`, with the settings that it names."""
        rendered = {
            name: components.ALL[name].spec(self.context(node, settings_id))
            for name, settings_id in settings_ids.items()
        }
        # Only the host downloads, so a new mirror or checksum restarts nothing.
        wanted = {item for spec in rendered.values() for item in spec.downloads}
        downloads = tuple(sorted(wanted, key=lambda item: item.path))
        return {
            name: replace(spec, downloads=downloads if name == HOST else ())
            for name, spec in rendered.items()
        }
