"""Ask the nodes how things stand."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from saltern import components
from saltern.common import tree
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, Refused, TimedOut
from saltern.common.wording import listed
from saltern.components.host import platforms
from saltern.components.spec import Assignment, Machine
from saltern.node.etcd.survey import Survey
from saltern.node.kube.control_plane import Leader
from saltern.node.kube.nodes import KubeNode
from saltern.observe import sync
from saltern.observe.fleet import Call, Fleet, Reply
from saltern.record.copies import Label
from saltern.record.pool import Pool

_ASKING = 120.0
_USUAL_NR_OPEN = 2**20


@dataclass(frozen=True)
class Addon:
    drifted: Sequence[str] = ()  # the objects that differ from its manifest
    pods: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by workload: ready, wanted
    unknown: str = ""  # why it could not be compared


@dataclass(frozen=True)
class Api:
    """Kubernetes, as a node with kubectl sees it. None is what it could not tell."""

    nodes: Mapping[str, KubeNode]
    addons: Mapping[str, Addon]
    dex_problem: str
    leaders: Mapping[str, Leader] | None  # by lease
    endpoints: Sequence[str] | None  # the API servers' addresses
    admission: str | None = ""  # why the API would not admit the final check's Pods


@dataclass(frozen=True, slots=True)  # a dict of so many fields costs over 1 kB a host
class Host:
    os: str
    cpu: str
    clock_skew: float
    addresses: Mapping[str, int]  # each with its interface's MTU
    boot_id: str
    systemd: bool
    swap: bool
    listening: Sequence[int]
    resolv_conf: str
    nameservers: Sequence[str]
    owner: Mapping[str, str] | None
    installed: Sequence[str]
    running: Sequence[str]
    enabled: Sequence[str]
    etcd_data: bool
    foreign_haproxy: bool
    components: Sequence[str]
    stamps: Mapping[str, Mapping[str, Any]]
    jobs: Sequence[str]
    hostname: str
    sysctls: Mapping[str, str | None]
    disks: Mapping[str, Mapping[str, int]]  # by directory: its `device`, and the bytes `free`
    binaries: Sequence[str]  # the directory of each version
    release: str = ""  # of its distribution
    containerd: str = ""  # the version of the distribution's package, if that was asked for
    foreign_containerd_config: bool = False  # neither a package's untouched file nor Saltern's
    foreign_containerd_package: str = ""  # one that the distribution's would replace
    cgroup_v2: bool = True
    ra_interfaces: Sequence[str] = ()
    networks: Mapping[str, str] = field(default_factory=dict)  # each with its interface
    generation: int = 0  # of the keyring that its API server has
    too_new: str = ""  # names a file that a later release of Saltern left here
    etcd: Survey | None = None
    api: Api | None = None
    record: Label | None = None  # of its copy, which may not be authentic

    def has_stamp(self, component: str, assignment: Assignment) -> bool:
        """Whether that assignment has passed its health gate here."""
        return (
            component in self.stamps and self.stamps[component]["revision"] == assignment.revision
        )

    def wrong_sysctls(self, assignment: Assignment) -> list[str]:
        wanted = assignment.spec.inputs.get("sysctls", {})
        return [name for name, value in wanted.items() if self.sysctls.get(name) != str(value)]

    def machine(self, address: str) -> Machine | None:
        """None if it lacks that address, or Saltern has no binaries for it."""
        arch = platforms()["architectures"].get(self.cpu)
        if not arch or address not in self.addresses:
            return None
        mtu, advertised = self.addresses[address], tuple(self.ra_interfaces)
        is_huge = int(self.sysctls.get("fs.nr_open") or 0) > _USUAL_NR_OPEN
        return Machine(self.os, arch, mtu, self.resolv_conf, advertised, is_huge, self.networks)


@dataclass(frozen=True)
class Observation:
    hosts: Mapping[str, Host]
    silent: Mapping[str, str]  # each with the reason


class Observer:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._code = tree.code_digest()
        units = {name: each.unit for name, each in components.ALL.items()}
        self._always = {"components": units, "adapters": list(tree.node_adapters())}

    def observe(self, nodes: Collection[str], question: Mapping[str, Any]) -> Observation:
        call = Call("saltern_host.observe", {**self._always, **question})
        replies = dict[str, Reply]()

        def ask(minions: Collection[str]) -> None:
            replies.update(self._fleet.call(dict.fromkeys(minions, call), _ASKING))

        ask(nodes)
        stale = [node for node, reply in replies.items() if self._is_stale(reply)]
        sync.sync_and_resend(self._fleet, stale, ask)
        hosts, silent, pool = {}, {}, Pool()
        for node in list(replies):
            reply = replies.pop(node)  # which frees it for the next host
            if problem := self._problem(reply):
                silent[node] = problem
            else:
                hosts[node] = _host(reply, pool)
        return Observation(hosts, silent)

    def wait_for_jobs(self, jobs: Mapping[str, Sequence[str]], timeout: float) -> None:
        """A flow that was killed leaves its last jobs running. What they do is not known yet."""

        def ended() -> None:
            calls = dict.fromkeys(jobs, Call("saltern_host.jobs"))
            replies = self._fleet.call(calls, _ASKING)
            if busy := [node for node, reply in replies.items() if reply.ok and reply.value]:
                raise NotYet(f"job {replies[busy[0]].value[0]} on {listed(busy)}")

        try:
            until(Deadline(timeout), "an earlier flow's jobs to end", ended, interval=1)
        except TimedOut as error:
            advice = "End it with `salt NODE saltutil.term_job JID`, then run this again."
            raise Refused(str(error), advice) from None

    def _is_stale(self, reply: Reply) -> bool:
        current = isinstance(reply.value, dict) and reply.value.get("code") == self._code
        return not reply.silence and not current

    def _problem(self, reply: Reply) -> str:
        if not self._is_stale(reply):
            return reply.silence
        if isinstance(reply.value, dict):
            return "after a sync, its Saltern modules still differ from the master's"
        last_line = str(reply.value).strip().rpartition("\n")[2]
        return f"it cannot run Saltern's modules: {last_line}"


def combined(surveys: Collection[Survey]) -> Survey | None:
    """One survey out of each member's. A member is dead only if no other member reaches it."""
    best = max(surveys, key=lambda survey: survey.leader is not None, default=None)
    if best is None:
        return None
    healthy = {m.id: m for survey in surveys for m in survey.members if m.healthy}
    members = (m if m.healthy else healthy.get(m.id, m) for m in best.members)
    return replace(best, members=tuple(members))


def _host(reply: Reply, pool: Pool) -> Host:
    facts = {key: value for key, value in reply.value.items() if key != "code"}
    clock, etcd, api = facts.pop("time"), facts.pop("etcd"), facts.pop("api")
    label = Label.reported(facts.pop("record"))
    return Host(
        **pool.shared("facts", facts),
        record=label,
        clock_skew=max(reply.sent - clock, clock - reply.received, 0.0),
        etcd=Survey.from_dict(etcd) if etcd else None,
        api=_api(api) if api else None,
    )


def _api(seen: Mapping[str, Any]) -> Api:
    addons = {name: Addon(**addon) for name, addon in seen["addons"].items()}
    return Api(**{**seen, "addons": addons})
