"""Flags that are allowed, and weaken a protection or put tokens and Secrets at risk."""

from collections.abc import Callable, Iterator
from functools import partial

from saltern.common import flags, paths
from saltern.common.model import Settings, dex_enabled, is_cis, service_issuer
from saltern.config import conflicts, pools, values

Test = Callable[[flags.Flags, str], bool]

_ISSUER, _ENCRYPTION = "service-account-issuer", "encryption-provider-config"
_OWN_ENCRYPTION = f"{paths.directory('apiserver')}/encryption.yaml"


def _has(*items: str) -> Test:
    return lambda given, flag: not set(items).isdisjoint(flags.items(given, flag))


def _is_set(given: flags.Flags, flag: str) -> bool:
    return bool(flags.last(given, flag))


def _is_empty(given: flags.Flags, flag: str) -> bool:
    return not _is_set(given, flag)


def _is_not_false(given: flags.Flags, flag: str) -> bool:
    return not flags.is_false(given, flag)


def _is_true(given: flags.Flags, flag: str) -> bool:
    return _is_set(given, flag) and _is_not_false(given, flag)


def _is_not_local(given: flags.Flags, flag: str) -> bool:
    return not str(flags.last(given, flag)).startswith(("127.0.0.1", "::1", "[::1]"))


def _is_below(least: int, given: flags.Flags, flag: str) -> bool:
    written = flags.last(given, flag) or "0"
    return not written.isdecimal() or int(written) < least


def _is_open_port(given: flags.Flags, flag: str) -> bool:
    return not _is_below(1, given, flag)


# By section: a flag, when it does harm, and what harm.
_WEAKENING: dict[str, list[tuple[str, Test, str]]] = {
    "api": [
        ("authorization-mode", _has("AlwaysAllow"), "anybody who reaches the API may do anything"),
        ("kubelet-certificate-authority", _is_empty, "kubelets are not verified"),
        ("service-account-lookup", flags.is_false, "a deleted token stays valid"),
        ("oidc-groups-prefix", _is_empty, "a provider's group can be system:masters"),
    ],
    "etcd": [("peer-cert-allowed-cn", _is_empty, "any client of etcd can act as a member")],
    "kubelet": [
        ("anonymous-auth", _is_true, "the kubelet takes requests with no credentials"),
        ("authorization-mode", _has("AlwaysAllow"), "any certificate can run commands in Pods"),
        ("read-only-port", _is_open_port, "anybody can read the node's Pods"),
        ("authentication-token-webhook", flags.is_false, "the kubelet refuses every token"),
        ("cgroup-driver", _has("cgroupfs"), "the kubelet and containerd disagree on cgroups"),
        ("register-node", flags.is_false, "a new host never becomes a Node"),
        (
            "rotate-server-certificates",
            _is_true,
            "the kubelet asks for certificates that Saltern does not approve",
        ),
    ],
}
# By section: a flag, when it fails a scored check of the CIS benchmark, and that check.
_CIS: dict[str, list[tuple[str, Test, str]]] = {
    "api": [
        ("token-auth-file", _is_set, "1.2.2"),
        ("authorization-config", _is_set, "1.2.7 and 1.2.8, which read the flag alone"),
        ("enable-admission-plugins", _has("AlwaysAdmit"), "1.2.10"),
        ("disable-admission-plugins", _has("ServiceAccount"), "1.2.12"),
        ("disable-admission-plugins", _has("NamespaceLifecycle"), "1.2.13"),
        ("profiling", _is_not_false, "1.2.15"),
        ("audit-log-path", _is_empty, "1.2.16"),
        ("audit-log-maxage", partial(_is_below, 30), "1.2.17"),
        ("audit-log-maxbackup", partial(_is_below, 10), "1.2.18"),
        ("audit-log-maxsize", partial(_is_below, 100), "1.2.19"),
        ("service-account-extend-token-expiration", _is_not_false, "1.2.30"),
    ],
    "controller_manager": [
        ("profiling", _is_not_false, "1.3.2"),
        ("use-service-account-credentials", flags.is_false, "1.3.3"),
        ("feature-gates", _has("RotateKubeletServerCertificate=false"), "1.3.6"),
        ("bind-address", _is_not_local, "1.3.7"),
    ],
    "scheduler": [("profiling", _is_not_false, "1.4.1"), ("bind-address", _is_not_local, "1.4.2")],
    "kubelet": [
        ("make-iptables-util-chains", flags.is_false, "4.2.6"),
        ("rotate-certificates", flags.is_false, "4.2.10"),
    ],
    "kube_proxy": [("metrics-bind-address", _is_not_local, "4.3.1")],
}
# The same settings in the kubelet's configuration. It refuses harmful values of the others.
_KUBELET_FIELDS = {
    "read-only-port": "readOnlyPort",
    "make-iptables-util-chains": "makeIPTablesUtilChains",
}


def warnings(settings: Settings) -> Iterator[str]:
    for name in conflicts.DAEMONS:
        rules = [*_WEAKENING.get(name, ())]
        if is_cis(settings):
            rules += [
                (flag, test, f"the cluster fails CIS {check}")
                for flag, test, check in _CIS.get(name, ())
            ]
        for key, section in pools.sections(settings, name):
            given = section["extra_args"]
            for flag, does_harm, harm in rules:
                if flag in given and does_harm(given, flag):
                    yield f"{key}.extra_args.{flag}: with this value, {harm}."
                field = _KUBELET_FIELDS.get(flag) if name == "kubelet" else None
                value = section["config"].get(field) if field else None
                if value is not None and does_harm({flag: str(value).lower()}, flag):
                    yield f"{key}.config.{field}: with this value, {harm}."
            for flag, path in conflicts.input_paths(section):
                if not path.startswith(paths.CONFIG):
                    yield (
                        f"{key}.extra_args.{flag}: a new node would lack {values.show(path)}, and "
                        f"an edit of it restarts nothing. Put it in {key}.files."
                    )
    yield from _api(settings)


def _api(settings: Settings) -> Iterator[str]:
    given = settings["api"]["extra_args"]
    if (default := service_issuer(settings)) not in token_issuers(settings):
        yield (
            f"api.extra_args.{_ISSUER}: tokens from {default} are no longer accepted. On a "
            "running cluster, list that after the new issuer until its tokens have expired."
        )
    if has_own_encryption(settings):
        yield (
            f"api.extra_args.{_ENCRYPTION}: a Secret can be read only while this file has the key "
            f"that wrote it. On a running cluster, start from {_OWN_ENCRYPTION}."
        )
    if dex_enabled(settings) and flags.last(given, "oidc-issuer-url"):
        yield (
            "api.extra_args.oidc-issuer-url: replaces Dex as the API's provider. To have both, "
            "use authentication-config."
        )


def unsafe_changes(old: Settings, new: Settings, encryption_key: str) -> Iterator[str]:
    """What would break the tokens or the Secrets of a cluster that runs with `old`."""
    if (signing := token_issuers(old)[0]) not in (issuers := token_issuers(new)):
        yield (
            f"api.extra_args.{_ISSUER}: every Pod's token is from {signing}, and would be refused. "
            f"List both: [{issuers[0]}, {signing}]. Drop the old one in a later update."
        )
    own = [settings for settings in (old, new) if has_own_encryption(settings)]
    if len(own) == 1:
        api = own[0]["api"]
        if encryption_key not in api["files"].get(flags.file_named(api, _encryption(own[0])), ""):
            yield (
                f"api.extra_args.{_ENCRYPTION}: the Secrets that exist could no longer be read. "
                "To change between your file and Saltern's, yours must be in api.files and have "
                f"the key from {_OWN_ENCRYPTION} on a control-plane node."
            )


def has_own_encryption(settings: Settings) -> bool:
    """Whether the site's own file, and not Saltern's key, encrypts Secrets."""
    return _encryption(settings) != _OWN_ENCRYPTION


def token_issuers(settings: Settings) -> list[str]:
    """Every accepted issuer. The first signs new tokens."""
    return flags.each(settings["api"]["extra_args"], _ISSUER) or [service_issuer(settings)]


def _encryption(settings: Settings) -> str:
    path = flags.last(settings["api"]["extra_args"], _ENCRYPTION)
    return _OWN_ENCRYPTION if path is None else path
