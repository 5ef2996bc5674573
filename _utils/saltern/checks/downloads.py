"""Downloads that anybody on the network could replace: plain http, with no pinned checksum.

Their checksum files come the same way, and so prove nothing. Each is named as `HOST/PATH`.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime, timezone

from saltern import components
from saltern.common.errors import Refused
from saltern.common.model import CONTROL_PLANE, ETCD, Cluster, Node
from saltern.common.pki import Keyring
from saltern.components import addons
from saltern.components.host import platforms
from saltern.components.spec import Download, Machine, RenderContext, Topology
from saltern.record.state import State

_REASON = "downloads.mirror is plain http, and downloads.checksums does not pin"
_ADVICE = (
    "Pin the SHA-256 of each, or use an https:// or salt:// mirror. If you trust the whole "
    "network, set downloads.allow_unverified: true."
)


def unverified(pillar: Cluster, downloads: Iterable[Download]) -> set[str]:
    options = pillar.options["downloads"]
    if options["allow_unverified"]:
        return set()
    urls = (
        next(iter(each.proxied), each.url)
        for each in downloads
        if not each.checksum.startswith("sha256=")
    )
    return {url.removeprefix(f"{options['mirror']}/") for url in urls if url.startswith("http://")}


def of_record(pillar: Cluster, state: State, keyring: Keyring) -> set[str]:
    """The unverified downloads that these nodes need, even if they already have them."""
    if not _is_at_risk(pillar):
        return set()
    cluster = state.as_cluster(state.settings_id, pillar.options)
    kinds = {(*_kind(each.node), each.machine.arch): each for each in state.nodes.values()}
    return {
        name
        for each in kinds.values()
        for name in _of_node(cluster, each.node, each.machine, keyring)
    }


def of_pillar(pillar: Cluster) -> set[str]:
    """The same with no host to ask: it assumes the processor that has the most pins."""
    if not _is_at_risk(pillar):
        return set()
    nodes = [node for node in pillar.nodes.values() if node.roles]
    if not pillar.with_role(ETCD):  # bootstrap chooses the members
        nodes.append(replace(pillar.with_role(CONTROL_PLANE)[0], roles=frozenset({ETCD})))
    keyring = Keyring.create(pillar.name, datetime.now(timezone.utc), days=1)
    system, found = next(iter(platforms()["systems"])), set[str]()
    for node in {_kind(node): node for node in nodes}.values():
        machines = (Machine(system, arch, 0, "") for arch in platforms()["architectures"].values())
        found |= min((_of_node(pillar, node, each, keyring) for each in machines), key=len)
    return found


def refusal(names: Collection[str]) -> Refused:
    return Refused(f"{_REASON} these files.", _ADVICE, details=sorted(names))


def problem(names: Collection[str]) -> str:
    return "\n".join([f"{_REASON}:", *(f"  {name}" for name in sorted(names)), _ADVICE])


def warning(names: Collection[str]) -> str:
    return f"{_REASON} {', '.join(sorted(names))}. They are installed unverified."


def _is_at_risk(pillar: Cluster) -> bool:
    options = pillar.options["downloads"]
    return (options["mirror"] or "").startswith("http://") and not options["allow_unverified"]


def _kind(node: Node) -> tuple[frozenset[str], str | None]:
    """What a node's downloads depend on, apart from its processor."""
    return node.roles, node.pool


def _of_node(cluster: Cluster, node: Node, machine: Machine, keyring: Keyring) -> set[str]:
    alone = Topology((node,), (node,), machine.mtu, (node,))
    context = RenderContext(cluster, "", node, machine, alone, keyring)
    names = components.names_for(node, cluster.settings)
    specs = (components.ALL[name].spec(context) for name in names if not components.is_addon(name))
    helm = addons.programs(context) if components.SITE_ADDONS in names else ()
    return unverified(cluster, [*(each for spec in specs for each in spec.downloads), *helm])
