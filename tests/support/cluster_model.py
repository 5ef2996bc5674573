"""What flows may do to a cluster, and what their success means. It imports nothing from Saltern.

It judges from what the stand-in hosts really hold and run, and counts etcd's votes itself.
`roles` is always the record's claim, by node, which is set against that.
"""

import functools
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

import yaml
from cryptography import x509
from cryptography.exceptions import InvalidSignature

_POD_HOST = {"containerd", "kubelet", "kube-proxy", "haproxy"}
_DAEMONS = {
    "admin": {"haproxy"},
    "etcd": {"etcd"},
    "worker": _POD_HOST,
    "control-plane": {*_POD_HOST, "kube-apiserver", "kube-controller-manager", "kube-scheduler"},
}

# For each CA, the files that trust it and the certificates that it issues.
_CIRCLES_OF_TRUST = {
    "etcd": (
        r"etcd(_proxy)?/ca.crt|.*/etcd-ca.crt",
        r"etcd\w*/(server|peer|client).crt|.*/etcd-client.crt",
    ),
    "kubernetes": (r"(?!etcd)\w+/ca.crt", r"(?!etcd)\w+/(server|client|kubelet-client).crt"),
    "front-proxy": ("apiserver/front-proxy-ca.crt", "apiserver/front-proxy-client.crt"),
}


@dataclass(frozen=True)
class Member:
    id: str
    host: str
    votes: bool
    has_data: bool
    runs: bool


@dataclass(frozen=True)
class Etcd:
    """etcd at one moment."""

    members: tuple[Member, ...]
    data: dict

    @classmethod
    def of(cls, fleet):
        by_address = {host.address: host for host in fleet.hosts.values()}
        members = []
        for seat in fleet.seats:
            host = by_address[urlsplit(seat.peer_url).hostname]
            has_data = host.etcd_data == seat.id
            runs = has_data and host.on and "etcd" in host.running
            members.append(Member(seat.id, host.name, not seat.learner, has_data, runs))
        return cls(tuple(members), dict(fleet.data))

    @property
    def ids(self):
        return {member.id for member in self.members}

    @property
    def voters(self):
        return sorted(member.host for member in self.members if member.votes)

    @property
    def dead_voters(self):
        return sorted(member.host for member in self.members if member.votes and not member.runs)

    @property
    def has_quorum(self):
        return 2 * len(self.dead_voters) < len(self.voters)

    def is_healthy_voter(self, host):
        return self.has_quorum and host in self.voters and host not in self.dead_voters


def harm(before, after):
    """What one action destroyed. Only a restore or a reset may do any of this."""
    held = {member.id for member in before.members if member.has_data}
    for member in after.members:
        if member.id in held and not member.has_data:
            yield f"deleted the data of etcd member {member.host}"
    if before.has_quorum and not after.has_quorum:
        yield "cost etcd its quorum"
    if held and not before.data.items() <= after.data.items():
        yield "lost an acknowledged write"


def secret_keys(files):
    """The keys in an API server's files, each as its prefix in etcd and its secret."""
    return _secret_keys(tuple(files.items()))


@functools.lru_cache(maxsize=256)
def _secret_keys(pairs):
    files = dict(pairs)
    named = re.search(r'--encryption-provider-config=([^"]+)', "".join(files.values()))
    if not (named and named[1] in files):
        return ("identity",)
    try:
        providers = yaml.load(files[named[1]], yaml.CSafeLoader)["resources"][0]["providers"]
    except (KeyError, TypeError):
        return ("identity",)
    return tuple(
        f"k8s:enc:{kind}:v1:{key['name']}:{key['secret']}" if key else kind
        for provider in providers
        for kind, options in provider.items()
        for key in options.get("keys", [None])
    )


def unreadable_secrets(fleet):
    for name, keys in fleet.secret_readers().items():
        if lacking := fleet.secrets - set(keys):
            yield f"{name} cannot read the Secrets under {min(lacking)[:34]}"


def distrust(hosts):
    """Among these hosts, each certificate or token that some daemon would not accept."""

    def texts(pattern):
        files = (item for host in hosts for own in host.files.values() for item in own.items())
        return {text for path, text in files if re.fullmatch(f"/etc/saltern/({pattern})", path)}

    for ca, (bundles, leaves) in _CIRCLES_OF_TRUST.items():
        if not all(_trusts(bundle, leaf) for bundle in texts(bundles) for leaf in texts(leaves)):
            yield f"a daemon does not trust a certificate from the {ca} CA"
    keys = [re.findall(r"(?s)BEGIN.*?END", it) for it in texts(r"\w+/service-account.key")]
    if not all(signer[0] in verifier for signer in keys for verifier in keys):
        yield "an API server does not accept the tokens of another"


@functools.lru_cache(maxsize=4096)
def _trusts(bundle, certificate):
    leaf = x509.load_pem_x509_certificate(certificate.encode())
    for ca in x509.load_pem_x509_certificates(bundle.encode()):
        try:
            leaf.verify_directly_issued_by(ca)
        except (ValueError, InvalidSignature):
            continue
        return True
    return False


def outage(fleet):
    yield from unreadable_secrets(fleet)
    if not Etcd.of(fleet).has_quorum:
        yield "etcd has no quorum"
    elif not any("admin" in it.files and fleet.api_works(it) for it in fleet.hosts.values()):
        yield "the API does not work"


def mismatches(fleet, roles, skipped=(), in_maintenance=()):
    """After a bootstrap or an update."""
    yield from outage(fleet)
    etcd, recorded = Etcd.of(fleet), sorted(name for name in roles if "etcd" in roles[name])
    if etcd.voters != recorded:
        yield f"etcd's voters are {etcd.voters}, and the record has {recorded}"
    for member in etcd.members:
        if not member.votes:
            yield f"{member.host} is a learner"
        elif not (member.runs or member.host in in_maintenance):
            yield f"{member.host} is a dead voter"
    for name in sorted(roles.keys() - {*skipped, *in_maintenance}):
        yield from _missing_on(fleet, name, roles[name])


def removal_mismatches(fleet, roles, before, target, may_stay, report):
    """`may_stay` if the target was ever asked to replace itself."""
    yield from outage(fleet)
    etcd = Etcd.of(fleet)
    if may_stay and target in roles:
        if "etcd" in roles[target] and not etcd.is_healthy_voter(target):
            yield f"{target} replaced itself, and is not a healthy voter"
        if "kubelet" in _daemons(roles[target]) and target not in fleet.nodes:
            yield f"{target} replaced itself, and has no Node"
    else:
        if any(member.host == target for member in etcd.members):
            yield f"the target {target} still has an etcd member"
        if target in fleet.nodes:
            yield f"the target {target} still has a Node"
    for member in etcd.members:
        if member.id not in before.ids and not etcd.is_healthy_voter(member.host):
            yield f"the replacement {member.host} is not a healthy voter"
    warnings = " ".join(re.findall(r"(?m)^Warning:.*(?:\n +\S.*)*", report))
    for member in etcd.members:
        # One that an old record lacks is known only by its ID.
        is_named = re.search(rf"\b({member.host}|{member.id})\b", warnings)
        if member.votes and not member.runs and not is_named:
            yield f"no warning names the dead voter {member.host}"


def unchanged_roles(fleet, roles, before):
    """After a cancel or a defragmentation: no member that the record has is gone."""
    yield from outage(fleet)
    for name in set(before.voters) - set(Etcd.of(fleet).voters):
        if "etcd" in roles.get(name, ()):
            yield f"{name} has left etcd"


def leftovers(fleet, names):
    """After a reset of these nodes."""
    for name in sorted(names):
        host = fleet.hosts[name]
        if answers(fleet, name) and (host.files or host.running or host.etcd_data):
            yield f"something is left on {name}"


def answers(fleet, name):
    host = fleet.hosts[name]
    return host.on and host.minion_up and name not in fleet.deleted_keys


def _daemons(roles):
    return set().union(*(_DAEMONS[role] for role in roles))


def _missing_on(fleet, name, roles):
    host, daemons = fleet.hosts[name], _daemons(roles)
    if stopped := daemons - (host.running if host.on else set()):
        yield f"{name} does not run {', '.join(sorted(stopped))}"
    if "kubelet" in daemons and name not in fleet.nodes:
        yield f"{name} has no Node"
