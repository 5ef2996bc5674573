"""A stand-in for Salt's minions, in memory, on which the real flows run from end to end.

It plays each SLS from the pillar that the real record serves, and keeps a simple etcd membership
and Node list. It shows what flows decide and record. That the SLS files do what is played here is
for the lab to show.
"""

import base64
import contextlib
import copy
import functools
import hashlib
import io
import ipaddress
import json
import re
import time
import zlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509

from saltern import components
from saltern.common import chunks, encryption, paths, pki, ports, tree
from saltern.common.errors import NodeFailed, SalternError
from saltern.common.model import https_url, is_member_name
from saltern.components import keepalived
from saltern.node.etcd import safety
from saltern.node.etcd.maintenance import has_room
from saltern.node.etcd.survey import Member, Survey
from saltern.node.host import encryption_keys, record_copy, stamps
from saltern.node.kube.nodes import is_at
from saltern.node.kube.workloads import IN_USE, LOST
from saltern.observe.fleet import Reply
from saltern.record import pillar as node_pillar
from tests.support.cluster_model import distrust, secret_keys


class StateFailed(SalternError):
    pass


def _require(condition, otherwise):
    if not condition:
        raise StateFailed(otherwise)


def _by_sls(mods, actions):
    """Each action with its SLS. The single states, which are in a row, share one."""
    single = [it for it in actions if "state" in it]
    rest = [it for it in actions if "state" not in it]
    found = [
        (sls, it) for sls in mods for it in (single if sls == "saltern.step" else [rest.pop(0)])
    ]
    assert [it for _, it in found] == actions
    assert len({it["key"] for it in actions}) == len(actions)
    return found


@functools.cache
def _functions():
    modules = tree.root().glob("_modules/*.py")
    return {
        f"{it.stem}.{name}"
        for it in modules
        for name in re.findall(r"(?m)^def (\w+)", it.read_text())
    }


def step_for(action, node):
    """What the action's SLS sees as `node.step`."""
    asked = {it["key"]: it["arguments"] for it in node["step"]["actions"]}
    return {**asked[action], "actions": [*asked]}


@functools.lru_cache(1000)
def _identity(certificate):
    subject = x509.load_pem_x509_certificate(certificate.encode()).subject
    [user], groups = (
        [part.value for part in subject.get_attributes_for_oid(oid)]
        for oid in (x509.NameOID.COMMON_NAME, x509.NameOID.ORGANIZATION_NAME)
    )
    return user, groups


@dataclass
class StandInHost:
    name: str
    address: str
    second_address: str | None = None
    on: bool = True
    minion_up: bool = True
    facts: dict = field(default_factory=dict)  # laid over what it reports
    jobs: list = field(default_factory=list)
    files: dict = field(default_factory=dict)  # by component, then by path
    keys: dict = field(default_factory=dict)  # by component, then by name; the public halves
    stamps: dict = field(default_factory=dict)
    enabled: set = field(default_factory=set)
    running: set = field(default_factory=set)
    etcd_data: str | None = None  # the ID of the member whose data it holds
    etcd_urls: frozenset = frozenset()  # where its etcd listens for clients
    boots: int = 0
    node_name: str = ""
    registered: bool = False  # a kubelet registers once for each start
    digests: dict = field(default_factory=dict)  # of each component's stamp
    snapshots: int = 0
    record: bytes = b""  # its sealed copy
    last_data: str | None = None  # etcd's as this member last had it, if it is in no quorum now
    outgoing: bytes = b""
    received: bytes = b""
    unpacked: dict | None = None
    set_aside: list = field(default_factory=list)
    binaries: set = field(default_factory=set)
    sysctls: dict = field(default_factory=dict)
    free: int = 10**11
    starts: Counter = field(default_factory=Counter)

    def runs(self, unit):
        return self.on and unit in self.running

    def install(self, sysctls, downloads):
        self.sysctls = {key: str(value) for key, value in sysctls.items()}
        self.binaries |= {"/".join(each["path"].split("/")[:5]) for each in downloads}

    def text(self, component, path):
        return self.files.get(component, {}).get(path, "")

    def identity(self, component):
        """The user and the groups of its client certificate. kubeadm's are not played."""
        text = self.text(component, paths.certificate(component, "client"))
        return _identity(text) if text else ("", ())

    def everything(self):
        return "\n".join(text for files in self.files.values() for text in files.values())

    def version(self, component):
        return re.search(r"/opt/saltern/\w+/([\d.]+)/", "".join(self.files[component].values()))[1]

    def flag(self, component, name):
        return re.search(rf'"--{name}=(.*?)"', "".join(self.files[component].values()))[1]


@dataclass
class _Seat:
    id: str
    peer_url: str
    learner: bool
    name: str = ""


class StandInFleet:
    """One cluster's hosts. `log` has every (node, action) that was played."""

    def __init__(self, records):
        self.records = records
        self.hosts = {}
        self.seats = []
        self.leader = None
        self.nodes = {}
        self.addons = set()
        self.rights = {"admins": [], "removed": {}}  # as the API's objects have them
        self.data = {}  # what users have written
        self.secrets = set()  # the keys that Secrets are stored with, as `secret_keys` names them
        self.revision_bump = 0
        self.outcasts = frozenset()  # removed hosts, to which no user's request goes
        self.generation = None  # the token of the restore that made this etcd
        self.log = []
        self.calls = []
        self.failing = set()  # (node, action) whose gate fails
        self.poison = ""  # no component starts with this text in its files
        self.useless = ""  # a component with this text starts, and fails the cluster's gate
        self.obstacles = []  # what the admin node finds in the way of a drain
        self.admission = ""  # why the API admits no Pod
        self.objections = {}  # to "secrets", and to an add-on by its name
        self.tried = {}  # the add-ons' files of the last dry run
        self.removed_apis = []
        self.broken_sls = {}  # name -> error
        self.neighbours = {}  # hosts outside the cluster: address -> hardware address
        self.alarms = []
        self.db_size = self.db_size_in_use = 10**6
        self.cut_off = set()  # hosts whose etcd reaches no peer
        self.outages = []  # (node, action) after which a working API no longer worked
        self.deleted_keys = []
        self.code = ""
        self.may_lose_quorum = False  # in a restore or a reset, which are outages by design
        self.after = {}  # (node, action) -> what happens once it has been played
        self._ids = 0xA0

    def add(self, pillar):
        for name, node in pillar.nodes.items():
            self.hosts.setdefault(name, StandInHost(name, node.address))
            self.hosts[name].second_address = node.second_address or self.hosts[name].second_address

    def power_off(self, *names):
        self._settle()
        for name in names:
            self.hosts[name].on = False
        self._settle()

    def power_on(self, *names):
        for name in names:
            host = self.hosts[name]
            host.on, host.running, host.registered = True, set(host.enabled), False
        self._settle()

    def wipe(self, name):
        self.hosts[name] = StandInHost(
            name, self.hosts[name].address, self.hosts[name].second_address
        )
        self._settle()

    @property
    def voters(self):
        return sorted(seat.name for seat in self.seats if not seat.learner)

    @property
    def learners(self):
        return [seat.name or seat.peer_url for seat in self.seats if seat.learner]

    def call(self, calls, timeout):
        assert timeout > 0
        replies = {}
        for name, call in calls.items():
            self.calls.append((name, call))
            host = self.hosts[name]
            if not (host.on and host.minion_up) or name in self.deleted_keys:
                replies[name] = Reply(silence="its minion was silent for 10 s")
                continue
            sent = time.time()
            assert not call.function.startswith("saltern") or call.function in _functions()
            function = getattr(self, "_" + call.function.partition(".")[2])
            arguments = json.loads(json.dumps(call.arguments))
            arguments |= {"encrypted": call.secret} if call.secret else {}
            try:
                value, ok = function(host, **arguments), True
            except StateFailed as error:
                value, ok = f"ERROR: {error}", False
            replies[name] = Reply(value, ok, sent=sent, received=time.time())
        return replies

    def delete_key(self, minion):
        self.deleted_keys.append(minion)

    # Execution functions

    def _observe(self, host, components, adapters, etcd=(), runtime=False, kubectl=()):
        owner = json.loads(host.text("host", paths.OWNER) or "null")
        asks = "etcd" in host.files and self._answers([*host.etcd_urls, *etcd])
        api, addresses = None, list(filter(None, [host.address, host.second_address]))
        if host.name in kubectl and self.kubectl_works(host):
            nodes = {name: self.kube_node(name) for name in self.nodes}
            api = {"nodes": copy.deepcopy(nodes), "addons": {}, "dex_problem": ""}
            api |= {"leaders": self._leaders(), "endpoints": self._endpoints()}
            api["admission"] = self.admission
        return {
            "code": self.code,
            "time": time.time(),
            "os": "Debian",
            "release": "12",
            "containerd": "1.6.20~ds1-1+deb12u1" * runtime,
            "cpu": "x86_64",
            "addresses": dict.fromkeys([*addresses, *self._virtual_ips(host)], 1500),
            "networks": {
                str(ipaddress.ip_network((it, 64 if ":" in it else 24), strict=False)): "eth0"
                for it in addresses
            },
            "generation": int(host.text("apiserver", paths.GENERATION) or 0),
            "boot_id": self._boot_id(host),
            "hostname": host.name,
            "sysctls": host.sysctls,
            "disks": {it: {"device": 1, "free": host.free} for it in paths.GROWING},
            "binaries": sorted(host.binaries),
            "systemd": True,
            "swap": False,
            "listening": [],
            "resolv_conf": "/etc/resolv.conf",
            "nameservers": ["192.0.2.1"],
            "owner": owner and {key: owner[key] for key in ("cluster", "id")},
            "installed": sorted(host.enabled),
            "running": sorted(host.running),
            "enabled": sorted(host.enabled),
            "etcd_data": host.etcd_data is not None,
            "foreign_haproxy": False,
            "components": sorted(host.files),
            "stamps": {
                name: {"revision": revision, "drifted": [], **host.digests.get(name, {})}
                for name, revision in host.stamps.items()
            },
            "jobs": list(host.jobs),
            "etcd": self.survey().to_dict() if asks else None,
            "api": api,
            "record": record_copy.split(host.record)[0],
            **host.facts,
        }

    def kube_node(self, name):
        return {
            "fenced": False,
            "ready_changed": 0,
            **self.nodes[name],
            "ready": self._is_ready(name),
        }

    def _ping(self, host):
        return True

    def _virtual_ips(self, host):
        able = (it for it in self.hosts.values() if it.runs(keepalived.UNIT) and self.api_works(it))
        text = "".join(host.files["keepalived"].values()) if host is next(able, None) else ""
        return re.findall(r"(\S+)/(?:32|128)\n", text)

    def _neighbour(self, host, address):
        return self.neighbours.get(address)

    def _leaders(self):
        return {
            unit: {"host": running[0], "current": True}
            for unit in ("kube-controller-manager", "kube-scheduler")
            if (running := [name for name, it in self.hosts.items() if it.runs(unit)])
        }

    def _endpoints(self):
        return [it.address for it in self.hosts.values() if self._serves_api(it)]

    def _obstacles(self, host, batches, leaving, joining):
        self._require_api(host)
        drained = {name for batch in batches for name in batch}
        return [
            it
            for it in self.obstacles
            if (it["node"] in drained and it["kind"] not in (*IN_USE, LOST))
            or (it["node"] in leaving and it["kind"] in (*IN_USE, LOST, "local-volume"))
        ]

    def _try_addons(self, host, encrypted, has_new_rules):
        self._require_api(host)
        self.tried = json.loads(zlib.decompress(encrypted))
        return [(it, each) for it in self.tried for each in self.objections.get(Path(it).stem, ())]

    def _try_secrets(self, host):
        self._require_api(host)
        return self.objections.get("secrets", [])

    def _removed_apis(self, host, servers, version):
        self._require_api(host)
        return self.removed_apis

    def _sls_errors(self, host, mods, saltenv, hook=None):
        return [self.broken_sls[name] for name in mods if name in self.broken_sls]

    def _baseline(self, host, names):
        self._require_api(host)
        return {name: {"pods": [], "pressures": [], "allocatable": {}} for name in names}

    def _journal(self, host, units, lines=None):
        return f"The journal of {', '.join(units)} on {host.name}."

    def _boot_id(self, host):
        return f"{host.name}-{host.boots}"

    def _jobs(self, host):
        return list(host.jobs)

    def _sync_all(self, host, refresh):
        return {}

    def _public_keys(self, host, names, new=()):
        for component, wanted in names.items():
            held = host.keys.setdefault(component, {})
            for name in wanted:
                if name not in held or paths.key(component, name) in new:
                    held[name] = pki.public_key_of(pki.new_private_key())
        return {it: {name: host.keys[it][name] for name in wanted} for it, wanted in names.items()}

    def _keep_record(self, host):
        _require((host.name, "keep") not in self.failing, "made to fail")
        _require("host" in host.files, "it is not this cluster's")
        host.record = base64.b64decode(node_pillar.for_minion(self.records, host.name)["record"])
        assert record_copy.split(host.record)[0]

    def _read_record(self, host, offset):
        _require((host.name, "read") not in self.failing, "made to fail")
        piece = record_copy.split(host.record)[1][offset : offset + chunks.FOR_EVENTS]
        return base64.b64encode(piece).decode()

    def _data(self):
        """All that etcd's database holds."""
        more = [self.rights, sorted(self.secrets), self.alarms, self.db_size, self.revision_bump]
        return json.dumps([self.data, self.nodes, sorted(self.addons), *more])

    def _measure(self, host, url, programs, timeout):
        _require((host.name, "prepare") not in self.failing, "made to fail")
        data, *_, size, bump = json.loads(host.last_data or self._data())
        return {"revision": 1 + bump + len(data), "size": size}

    def _prepare(self, host, url, programs, reader, timeout):
        revision = self._measure(host, url, programs, timeout)["revision"]
        self.log.append((host.name, "snapshot"))
        _require((host.name, "snapshot") not in self.failing, "made to fail")
        content = (host.last_data or self._data()).encode()
        content += b" " * (-len(content) % 4096)
        if self.db_size > 10**6:  # so that a test of a full etcd need not move gigabytes
            content = content.ljust(min(self.db_size, 2**23) // 4096 * 4096)
        host.outgoing = content + hashlib.sha256(content).digest()
        host.snapshots += 1
        sha256 = hashlib.sha256(host.outgoing).hexdigest()
        saved = {"size": len(host.outgoing), "sha256": sha256, "revision": revision}
        return {**saved, "piece": self._piece(host, 0, reader)}

    def _piece(self, host, offset, reader):
        piece = chunks.cut(rest := io.BytesIO(host.outgoing[offset:]), chunks.FOR_EVENTS)
        if not rest.read(1):
            self._discard(host)
        return base64.b64encode(encryption.encrypt(reader, piece)).decode()

    def _discard(self, host):
        host.outgoing = b""
        if happening := self.after.pop((host.name, "snapshot"), None):
            happening()

    def _apply(self, host, mods, saltenv, queue, pillar):
        if hook := pillar.get("saltern_hook"):
            return self._hook(host, *mods, hook)
        node = node_pillar.for_minion(self.records, host.name)
        assert node["step"]["token"] == pillar["saltern_step"]
        results = {}
        assert len(mods) == len(set(mods)), f"Salt would apply each of {mods} only once"
        if mods[0] == "saltern.record":
            mods, results = mods[1:], {"record": self._record_stored(host)}
        for number, (sls, asked) in enumerate(_by_sls(mods, node["step"]["actions"])):
            action = asked["key"]
            path = tree.root() / "salt" / f"{sls.replace('.', '/')}.sls"
            assert (
                path.is_file()
                or path.with_suffix("").joinpath("init.sls").is_file()
                or action == f"apply {sls}"
            )
            result = results[f"saltern_|-{action}"] = {"__id__": sls, "__run_num__": number}
            result |= {"result": True, "comment": "", "changes": {}}
            try:
                result["warnings"] = self._play(host, action, node) or []
            except SalternError as error:
                result |= {"result": False, "comment": str(error)}
                result |= {"failed_node": error.node_name} if isinstance(error, NodeFailed) else {}
                break
        return results

    def _record_stored(self, host):
        state = {"__sls__": "saltern.record", "result": True, "comment": "", "changes": {}}
        with contextlib.suppress(StateFailed):
            self._keep_record(host)
            state["changes"] = {"stored": paths.RECORD}
        return state

    def _hook(self, host, sls, hook):
        """The site's own states are only logged."""
        self.log.append((host.name, action := f"{sls} for {hook['node']}"))
        if happening := self.after.pop((host.name, action), None):
            happening()
        passed = (host.name, action) not in self.failing
        if sls == "site.nothing":
            return {}
        state = {"__id__": sls, "__run_num__": 0, "result": passed, "changes": {}}
        return {f"test_|-{sls}": {**state, "comment": "" if passed else "made to fail"}}

    def _play(self, host, action, node):
        had_quorum, had_api = self._has_quorum(), self._admin_reaches_api()
        self.log.append((host.name, action))
        warnings, step = None, step_for(action, node)
        if action in components.ALL:
            self._component(host, node["components"][action], step)
        else:
            _require((host.name, action) not in self.failing, "made to fail")
            if "etcd" in action:
                assert "etcd" in node["components"], f"{host.name} cannot render {action}"
                if action == "etcd-step-down":
                    _require(self._answers(step["endpoints"]), "no endpoint answers")
                else:
                    _require(host in self._reachable(), "its own etcd does not answer")
            if not action.startswith("apply "):  # the operator's own states are only logged
                warnings = getattr(self, "_do_" + action.replace("-", "_"))(host, step)
        self._settle()
        lost_quorum = had_quorum and not self._has_quorum()
        assert self.may_lose_quorum or not lost_quorum, f"{action} on {host.name} cost the quorum"
        if had_api and not self._admin_reaches_api() and not self.may_lose_quorum:
            self.outages.append((host.name, action))
        if happening := self.after.pop((host.name, action), None):
            happening()
        return warnings

    def _component(self, host, it, step):
        name, unit = it["name"], it["unit"]
        for key, public in host.keys.get(name, {}).items():
            if certificate := it["files"].get(paths.certificate(name, key)):
                assert pki.certifies(certificate["text"], public)
        files = {path: file["text"] for path, file in it["files"].items()}
        if name == "apiserver":
            self._require_no_key_lost(host, files)
        host.files[name] = files
        due = host.stamps.pop(name, None) != it["revision"]
        due &= step["restart"]
        _require(name == "host" or "host" in host.stamps, "its program is not installed")
        if unit and (due or unit not in host.running):
            host.starts[unit] += 1
            host.registered &= unit != "kubelet"
            host.enabled.add(unit)
            host.running.add(unit)
        is_poisoned = self.poison and self.poison in "".join(host.files[name].values())
        if is_poisoned or (host.name, name) in self.failing:
            host.running.discard(unit)
            raise StateFailed("made to fail")
        self._start(host, it, step)
        needed = re.findall(
            r"ExecStart=\"(/opt/saltern/\w+/[^/]+)", "".join(host.files[name].values())
        )
        assert host.binaries >= {*needed}, f"{host.name} has no program for {name}"
        if not step.get("hold_stamp"):
            self._stamp(host, it)

    def _require_no_key_lost(self, host, files):
        old = host.files.get("apiserver", {})
        if secret_keys(old) != secret_keys(files):
            gone = tuple(encryption_keys.dropped(old.get, files.get))
            _require(not gone or self._has_quorum(), "etcd does not answer")
            needing = [key[:40] for key in self.secrets if key.startswith(gone)]
            _require(not needing, encryption_keys.refusal(needing))

    def _start(self, host, it, step):
        name = it["name"]
        if name == "etcd":
            self._start_etcd(host, step.get("join"))
        elif name == "etcd_proxy":
            _require(self._answers(self._proxied(host)), "it reaches no etcd")
        elif name == "apiserver":
            _require(self._serves_api(host), "it reaches no etcd")
        elif name == "haproxy":
            _require(self.api_works(host), "it reaches no API server")
        elif name == "kubelet":
            host.node_name = host.flag("kubelet", "hostname-override")
        elif name in components.in_stages(components.Stage.ADDONS):
            self._require_api(host)
            text = "".join(host.files[name].values())
            if "IPv6Network" in text and "EnableIPv4" not in text:
                families = {node["families"] for node in self.nodes.values()}
                _require(1 not in families, "flanneld exits on a Node with one Pod subnet")
            self.addons.add(name)
        elif name == "host":
            host.install(it["sysctls"], it["downloads"])

    def _stamp(self, host, it):
        host.stamps[it["name"]] = it["revision"]
        host.digests[it["name"]] = stamps.digests_of(it["files"])

    def _do_stamp(self, host, step):
        assigned = node_pillar.for_minion(self.records, host.name)["components"]
        for name in step["passed"]:
            self._stamp(host, assigned[name])

    # Gates

    def _require_useful(self, host, *names):
        for name in names:
            text = "".join(host.files[name].values())
            _require(host.runs(components.ALL[name].unit), f"{name} does not run")
            _require(not (self.useless and self.useless in text), f"{name} does not do its job")

    def _require_writes(self):
        _require("NOSPACE" not in self.alarms, "mvcc: database space exceeded")

    def _do_gate_etcd(self, host, step):
        self._require_writes()
        self._require_useful(host, "etcd")

    def _do_gate_apiserver(self, host, step):
        self._require_writes()
        for url in filter(None, (step["peer"], step["name"])):
            [server] = [
                it for it in self.hosts.values() if it.on and https_url(it.address, 0)[:-1] in url
            ] or [None]
            _require(server and self._serves_api(server), f"{url} does not answer")
        self._require_useful(server, "apiserver")

    def _do_yield_leases(self, host, step):
        host.starts.update(components.ALL[name].unit for name in step["leases"])

    def _do_gate_leaders(self, host, step):
        self._require_api(host)
        self._require_writes()
        self._require_useful(self.hosts[step["hostname"]], *step["leases"])

    def _do_gate_kubelets(self, host, step):
        self._do_verify_pods(host, {"nodes": step["before"]})
        for name in step["before"]:
            try:
                self._require_useful(self._kubelets()[name], "kubelet")
            except StateFailed as error:
                raise NodeFailed(name, error) from error

    def _do_gate_kube_proxies(self, host, step):
        self._do_verify_pods(host, step)
        for name in step["nodes"]:
            self._require_useful(self._kubelets()[name], "kube_proxy")

    # etcd

    def _start_etcd(self, host, join):
        host.etcd_urls = frozenset(host.flag("etcd", "listen-client-urls").split(","))
        if host.etcd_data is None:
            _require(join, "it has no data, and no peers to join")
            told = dict(re.findall(r'(\w+)="(.*)"', join))
            peers = sorted(p.partition("=")[2] for p in told["ETCD_INITIAL_CLUSTER"].split(","))
            is_held = any(
                it.etcd_data in {s.id for s in self.seats} for it in self.hosts.values() if it.on
            )
            if told["ETCD_INITIAL_CLUSTER_STATE"] == "new" and not is_held:
                self.data, self.nodes, self.addons, self.secrets = {}, {}, set(), set()
                self.rights = {"admins": [], "removed": {}}
                self.alarms, self.db_size = [], self.db_size_in_use
                self.seats = [self._seat(url, learner=False) for url in peers]
            _require(peers == sorted(s.peer_url for s in self.seats), "member count is unequal")
            own = host.flag("etcd", "initial-advertise-peer-urls")
            [seat] = [seat for seat in self.seats if seat.peer_url == own]
            _require(not seat.name, "this member has already been bootstrapped")
            seat.name, host.etcd_data = host.name, seat.id
        _require(host in self._reachable(), "this member was removed")

    def _seat(self, peer_url, learner, name=""):
        self._ids += 1
        return _Seat(f"{self._ids:x}", peer_url, learner, name)

    def _reachable(self):
        ids = {seat.id for seat in self.seats}
        hosts = (it for it in self.hosts.values() if it.name not in self.cut_off)
        return [it for it in hosts if it.runs("etcd") and it.etcd_data in ids]

    def _answers(self, urls):
        return any(host.etcd_urls & {*urls} for host in self._reachable())

    def _live_voters(self):
        ids = {host.etcd_data for host in self._reachable()}
        return [seat.id for seat in self.seats if not seat.learner and seat.id in ids]

    def _has_quorum(self):
        return 2 * len(self._live_voters()) > len(self.voters)

    def survey(self):
        hosts, members = {host.etcd_data: host for host in self._reachable()}, []
        for seat in self.seats:
            up = seat.id in hosts
            healthy = up and self._has_quorum()
            urls = (seat.peer_url.replace("2380", "2379"),) if seat.name else ()
            version = ""
            if up:
                urls = (hosts[seat.id].flag("etcd", "advertise-client-urls"),)
                version = hosts[seat.id].version("etcd")
            problem = "" if healthy else "reaches no quorum" if up else "timed out after 2 s"
            state = (seat.learner, up, healthy, problem, version, 0)
            state += (self.db_size * up, self.db_size_in_use * up)
            members.append(Member(seat.id, seat.name, (seat.peer_url,), urls, *state))
        return Survey("c1", tuple(members), self.leader, tuple(self.alarms))

    def _change(self, planned):
        for step in planned:
            _require(not step.waits_for, step.waits_for)
            seat = next((seat for seat in self.seats if seat.id == step.member.id), None)
            if step.action == "add":
                self.seats.append(self._seat(step.member.peer_urls[0], learner=True))
            elif step.action == "promote":
                seat.learner = False
            elif step.action == "move_leader":
                self.leader = seat.id
            else:
                self.seats.remove(seat)

    def _do_etcd_add_learner(self, host, step):
        name = step["member"]
        _require(is_member_name(name), f"{name} cannot name a member")
        self._change(safety.plan_present(self.survey(), name, step["peer_url"], True))

    def _do_etcd_promote(self, host, step):
        self._change(safety.plan_present(self.survey(), step["member"], step["peer_url"], False))

    def _do_etcd_move_leader(self, host, step):
        self._change(safety.plan_leader(self.survey(), step["member"]))

    def _do_etcd_step_down(self, host, step):
        self._change(safety.plan_dispensable(self.survey(), step["member"], step["ignore"]))

    def _do_etcd_remove(self, host, step):
        self._change(safety.plan_absent(self.survey(), step["member"], step["only_if_dead"]))

    def _do_etcd_release_clients(self, host, step):
        """The stand-in has no connections, so no member is restarted."""

    def _do_verify_etcd(self, host, step):
        safety.require_health(self.survey(), step["members"], step["dead_members"])

    def _do_etcd_defragment(self, host, step):
        assert step["programs"] in host.binaries
        assert len(self.voters) == 1 or host.etcd_data != self.leader
        host.starts["etcd"] += 1
        self.db_size = self.db_size_in_use

    def _do_etcd_disarm(self, host, step):
        _require(not self.alarms or has_room(self.db_size, step["quota"]), "the alarm stays")
        self.alarms = []

    def _do_flannel_network(self, host, step):
        _require(host in self._reachable() and self._has_quorum(), "etcd takes no write")

    def _do_restore_receive(self, host, step):
        piece = chunks.unpack(base64.b64decode(step["piece"]))
        host.received = host.received[: step["offset"]] + piece

    def _do_restore_unpack(self, host, step):
        _require("host" in host.stamps, "etcd is not installed")
        _require(hashlib.sha256(host.received).hexdigest() == step["sha256"], "it is damaged")
        host.unpacked, host.received = {**step, "content": host.received[:-32]}, b""

    def _do_restore_halt(self, host, step):
        host.running -= set(step["units"])
        host.enabled -= set(step["units"])
        host.stamps = {name: it for name, it in host.stamps.items() if name not in step["stamps"]}

    def _is_lost(self, host):
        """It was removed while its minion was silent, so no flow has stopped what it still runs."""
        return host.name in self.outcasts or not (
            host.minion_up
            or host in self._reachable()
            or node_pillar.for_minion(self.records, host.name)
        )

    def _do_restore_swap(self, host, step):
        running = [
            other.name
            for other in self.hosts.values()
            if (other.runs("etcd") or other.runs("kube-apiserver")) and not self._is_lost(other)
        ]
        assert not running, f"the old cluster still runs on {running}"
        new, host.unpacked = host.unpacked, None
        if self.generation != new["token"]:
            self.generation = new["token"]
            self.seats = [self._seat(url, False, name) for name, url in new["peers"].items()]
            self.data, self.nodes, addons, *more = json.loads(new["content"])
            no_rights = {"admins": [], "removed": {}}
            self.rights, secrets, self.alarms, self.db_size, bump = more or (
                (no_rights, [], [], self.db_size, 0)
            )
            self.addons, self.secrets = set(addons), set(secrets)
            self.revision_bump = self.revision_bump + 10**4 if new["least_revision"] else bump
        host.last_data = None
        host.set_aside += filter(None, [host.etcd_data])
        [host.etcd_data] = [seat.id for seat in self.seats if seat.name == host.name]

    # Kubernetes

    def _proxied(self, host):
        text = "".join(host.files.get("etcd_proxy", {}).values())
        servers = re.findall(r"(?m)^ +server \S+ (\S+)", text) * host.runs("saltern-etcd-proxy")
        return [f"https://{address}" for address in servers]

    def _serves_api(self, host):
        if not (host.runs("kube-apiserver") and self._has_quorum()):
            return False
        endpoints, voters = host.flag("apiserver", "etcd-servers").split(","), self._live_voters()
        if endpoints[0].endswith(f":{ports.ETCD_PROXY}"):
            endpoints = self._proxied(host)
        return any(
            it.etcd_urls & {*endpoints} and it.etcd_data in voters for it in self._reachable()
        )

    def api_works(self, host):
        """Through that host's own haproxy."""
        backends = re.findall(
            r"(?m)^ +server \S+ \[?(.+?)\]?:\d+$", host.text("haproxy", paths.HAPROXY_CONFIG)
        )
        return host.runs("haproxy") and any(
            it.address in backends and self._serves_api(it) for it in self.hosts.values()
        )

    def _admin_reaches_api(self):
        return any("admin" in host.files and self.api_works(host) for host in self.hosts.values())

    def _require_api(self, host):
        _require("admin" in host.files and self.api_works(host), "kubectl reaches no API server")
        _require(self.kubectl_works(host), "kubectl is forbidden")

    def kubectl_works(self, host):
        if not ("admin" in host.files and self.api_works(host)):
            return False
        user, groups = host.identity("admin")
        return not user or "system:masters" in groups or user in self.rights["admins"]

    def is_kept_out(self, host):
        user, groups = host.identity("kubelet")
        return user in self.rights["removed"] and self.rights["removed"][user] not in groups

    def _do_authorize(self, host, step):
        _require(self._serves_api(host), "its API server does not answer")
        rights = {key: step[key] for key in self.rights}
        if rights != self.rights:
            self._require_writes()
        self.rights = rights

    def _do_may_leave(self, host, step):
        found = {it["kind"] for it in self._obstacles(host, [], [step["name"]], {})}
        node = self.nodes.get(step["name"])
        if node and is_at(node["address"], step["address"]):
            _require(not (step["may_be_running"] and found & {*IN_USE}), "add powered_off")
            _require(step["abandon_volumes"] or LOST not in found, "add abandon_volumes")

    def _kubelets(self):
        running = (it for it in self.hosts.values() if it.runs("kubelet"))
        return {it.node_name: it for it in running if not self.is_kept_out(it)}

    def _is_ready(self, name):
        host = self._kubelets().get(name)
        return bool(host) and self.api_works(host) and "addon_flannel" in self.addons

    def _settle(self):
        voters = self._live_voters() if self._has_quorum() else []
        if self.leader not in voters:
            self.leader = next(iter(voters), None)
        self._settle_data()
        for host in self.hosts.values():
            if not (host.runs("kubelet") and self.api_works(host)) or self.is_kept_out(host):
                continue
            if not host.registered and not self.alarms:
                host.registered = True
                new = {"unschedulable": False, "cordoned_by_saltern": False, "boot_id": "first"}
                new["evicted"] = False
                new["families"] = self._families_allocated()
                self.nodes.setdefault(host.node_name, {**new, "labels": {}, "taints": []})
            if node := self.nodes.get(host.node_name):
                node |= {"address": host.address, "version": host.version("kubelet")}

    def _families_allocated(self):
        leader = self._leaders().get("kube-controller-manager")
        return 1 + bool(leader and "," in self._ranges_of(self.hosts[leader["host"]]))

    def _ranges_of(self, host):
        return host.flag("controller_manager", "service-cluster-ip-range")

    def _do_add_pod_cidrs(self, host, step):
        for other in self.hosts.values():
            if other.runs("kube-controller-manager") and not self._is_lost(other):
                assert "," in self._ranges_of(other), f"it would crash on {other.name}"
        self._mark(host, {name: {"families": 2} for name in step["nodes"] if name in self.nodes})

    def _settle_data(self):
        current = {host.name for host in self._reachable()} if self.leader else ()
        seats = {seat.id for seat in self.seats}
        for host in self.hosts.values():
            if host.name in current or not host.etcd_data:
                host.last_data = None
            elif host.last_data is None and host.etcd_data in seats:
                host.last_data = self._data()
        if not self.alarms:  # users write Secrets all the time, through every API server
            self.secrets.update(keys[0] for keys in self.secret_readers().values())

    def secret_readers(self):
        """By API server that serves, its keys. The first encrypts."""
        return {
            host.name: secret_keys(host.files["apiserver"])
            for host in self.hosts.values()
            if self._serves_api(host) and not self._is_lost(host)
        }

    def _mark(self, host, marks):
        self._require_api(host)
        self._require_writes()
        for name, values in marks.items():
            _require(name in self.nodes, f"no Node named {name}")
            self.nodes[name] |= values

    def _do_register(self, host, step):
        self._mark(host, step["nodes"])

    def _do_drain(self, host, step):
        cordon = {"unschedulable": True, "cordoned_by_saltern": True, "evicted": True}
        self._mark(host, {name: cordon for name in step["nodes"] if name in self.nodes})

    def _do_workloads_ready(self, host, step):
        self._mark(host, {name: {"evicted": False} for name in step["nodes"] if name in self.nodes})

    def _do_uncordon(self, host, step):
        lifted = {"unschedulable": False, "cordoned_by_saltern": False}
        self._mark(host, {name: {**lifted, "fenced": False} for name in step["nodes"]})

    def _do_out_of_service(self, host, step):
        name = step["name"]
        self._mark(host, {name: {"fenced": True}} if not self._is_ready(name) else {})

    def _do_ready(self, host, step):
        self._require_api(host)
        for name in step["nodes"]:
            _require(name in self.nodes and self._is_ready(name), f"{name} is not Ready")

    def _do_verify_pods(self, host, step):
        self._require_writes()
        self._do_ready(host, step)

    def _do_verify_gone(self, host, step):
        is_listed = step["address"] in self._endpoints()
        return [f"{step['name']} still runs. It must be powered off."] * is_listed

    def _do_verify_api(self, host, step):
        """`/readyz` is open to everybody."""
        _require("admin" in host.files and self.api_works(host), "kubectl reaches no API server")

    _do_verify_dex = _do_verify_api

    def _do_verify_issuer(self, host, step):
        _require(self._serves_api(host), "it is no control-plane node")

    def _do_delete_node(self, host, step):
        self._require_api(host)
        self._require_writes()
        name = step["name"]
        if name in self.nodes and is_at(self.nodes[name]["address"], step["address"]):
            _require(not (step["only_if_dead"] and self._is_ready(name)), "it is Ready now")
            del self.nodes[name]

    # Rotation. `test_flow_rotate.py` judges the keys, from the hosts' files.

    def _do_publish_keys(self, host, step):
        self._require_api(host)
        self._require_writes()

    def _do_rewrite_secrets(self, host, step):
        self._do_publish_keys(host, step)
        readers = self.secret_readers().values()
        _require(all(self.secrets <= {*keys} for keys in readers), "a Secret cannot be read")
        self.secrets = {keys[0] for keys in readers}

    def _do_replace_pods(self, host, step):
        is_drained = all(self.nodes[name]["unschedulable"] for name in step["nodes"])
        _require(is_drained or self.may_lose_quorum, "not drained")

    def _do_verify_secrets(self, host, step):
        prefix = f"k8s:enc:secretbox:v1:{step['key_name']}:"
        _require(all(key.startswith(prefix) for key in self.secrets), "Secrets need an old key")
        _require(host in self._reachable(), "its own etcd does not answer")

    def _do_verify_volumes(self, host, step):
        _require(host.runs("kubelet"), "it runs no Pods")

    # Hosts

    def _do_release_virtual_ip(self, host, step):
        host.running.discard(keepalived.UNIT)
        _require(any(map(self._virtual_ips, self.hosts.values())), "no other node has taken it")

    def _do_stop(self, host, step):
        host.running -= set(step["units"])
        host.enabled -= set(step["units"])

    def _require_unused(self, host, step):
        owner = json.loads(host.text("host", paths.OWNER) or "null")
        _require(not owner or owner["id"] == step["cluster_id"], "it is another cluster's")
        if host.name in self.outcasts and (step.get("etcd_endpoints") or step["kube_node"]):
            members = [it for it in self._reachable() if it.name not in self.outcasts]
            problems = distrust([host, *members[:1]])
            _require(not any(" CA" in it for it in problems), "its certificate is not accepted")
        if host.etcd_data and (endpoints := step.get("etcd_endpoints")) is not None:
            _require("etcd" in host.files and self._answers(endpoints), "no endpoint answers")
            safety.require_no_member(self.survey(), host.name)
        if "kubelet" in host.files and (node := step["kube_node"]):
            servers = [other for other in self.hosts.values() if self._serves_api(other)]
            _require(
                any(other.address in str(node["servers"]) for other in servers),
                "no API server answers",
            )
            found = self.nodes.get(node["name"])
            _require(not found or not is_at(found["address"], node["address"]), "it has a Node")

    def _do_end_pods(self, host, step):
        self._require_unused(host, step)
        self._do_stop(host, {"units": ["kubelet"]})

    def _do_clean(self, host, step):
        self._require_unused(host, step)
        for name, *_ in step["components"]:
            for held in (host.files, host.keys, host.stamps):
                held.pop(name, None)
            host.running.discard(components.ALL[name].unit)
            host.enabled.discard(components.ALL[name].unit)
            if name == "etcd":
                host.etcd_data, host.snapshots = None, 0
            elif name == "host":
                host.files, host.keys, host.stamps, host.binaries = {}, {}, {}, set()
                host.record = b""

    def _do_patch_packages(self, host, step):
        """The stand-in has no packages."""

    def _do_prune(self, host, step):
        host.binaries -= {*step["directories"]}

    def _do_verify_vacant(self, host, step):
        _require(not (host.files or host.enabled or host.etcd_data), "something is left")

    def _do_reboot(self, host, step):
        if self._boot_id(host) in step["boot_ids"]:
            host.boots += 1
            host.registered = False

    def _do_power_off(self, host, step):
        host.on = False
