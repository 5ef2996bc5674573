"""The API server."""

from dataclasses import replace
from typing import Any

from saltern.common import paths
from saltern.common.flags import Section, document, last
from saltern.common.model import (
    CONTROL_PLANE,
    Settings,
    addresses_in_use,
    dex_enabled,
    https_url,
    is_cis,
    service_address,
    service_issuer,
)
from saltern.common.pki import Identity, Keyring
from saltern.components import addon_values, cis, daemon, etcd, etcd_proxy, render, repointing
from saltern.components.descriptor import Component, Gate, Stage
from saltern.components.spec import File, RenderContext, Spec, secret_file

_AGGREGATOR = "front-proxy-client"
# Each node's haproxy asks every second, which would push all else out of the audit log.
_NO_PROBES = {"level": "None", "users": ["system:anonymous"], "nonResourceURLs": ["/readyz"]}
_WIRING = r'(?:--etcd-servers=|--oidc-issuer-url=|"url": "|"certificateAuthority": ")[^"]*'


def _apiserver(context: RenderContext) -> Spec:
    api, kubernetes = context.settings["api"], context.settings["kubernetes"]
    directory, address = paths.directory("apiserver"), context.node.address
    files = {
        f"{directory}/ca.crt": context.ca("kubernetes"),
        f"{directory}/client-ca.crt": context.ca_with_signers(),
        f"{directory}/etcd-ca.crt": context.ca("etcd"),
        f"{directory}/front-proxy-ca.crt": context.ca("front-proxy"),
        f"{directory}/service-account.key": daemon.service_account_keys(context),
        f"{directory}/encryption.yaml": secret_file(encryption(context.keyring)),
    }
    if generation := context.keyring.generation:
        files[paths.GENERATION] = File(f"{generation}\n")
    is_proxied = context.settings["etcd"]["proxy"]
    flags = {
        "advertise-address": address,
        "bind-address": address,
        "secure-port": str(api["backend_port"]),
        "allow-privileged": "true",
        "authorization-mode": "Node,RBAC",
        "enable-admission-plugins": "NodeRestriction",
        "profiling": "false",
        "client-ca-file": f"{directory}/client-ca.crt",
        "tls-cert-file": f"{directory}/server.crt",
        "tls-private-key-file": f"{directory}/server.key",
        "etcd-servers": etcd_proxy.url(context)
        if is_proxied
        else ",".join(etcd.endpoints(context)),
        "etcd-cafile": f"{directory}/etcd-ca.crt",
        "etcd-certfile": f"{directory}/etcd-client.crt",
        "etcd-keyfile": f"{directory}/etcd-client.key",
        "encryption-provider-config": f"{directory}/encryption.yaml",
        "kubelet-certificate-authority": f"{directory}/ca.crt",
        "kubelet-client-certificate": f"{directory}/kubelet-client.crt",
        "kubelet-client-key": f"{directory}/kubelet-client.key",
        "kubelet-preferred-address-types": "InternalIP",
        "service-account-issuer": service_issuer(context.settings),
        "service-account-key-file": f"{directory}/service-account.key",
        "service-account-signing-key-file": f"{directory}/service-account.key",
        "service-cluster-ip-range": kubernetes["service_cidr"],
        "proxy-client-cert-file": f"{directory}/front-proxy-client.crt",
        "proxy-client-key-file": f"{directory}/front-proxy-client.key",
        "requestheader-allowed-names": _AGGREGATOR,
        "requestheader-client-ca-file": f"{directory}/front-proxy-ca.crt",
        "requestheader-extra-headers-prefix": "X-Remote-Extra-",
        "requestheader-group-headers": "X-Remote-Group",
        "requestheader-username-headers": "X-Remote-User",
        # Told to stop, it fails /readyz but serves on until every haproxy has taken it out. Then
        # it ends its watches, which would otherwise hold a restart for a minute. With
        # shutdown-send-retry-after, it would answer 429 on open connections and not close them.
        "shutdown-delay-duration": "3s",
        "shutdown-watch-termination-grace-period": "2s",
    }
    if last(api["extra_args"], "authorization-config"):
        del flags["authorization-mode"]
    if dex_enabled(context.settings) and (found := document(api, "authentication-config")):
        api = _with_dex(context, api, *found)
    elif dex_enabled(context.settings):
        flags |= _oidc_flags(context, f"{directory}/ca.crt")
    if policy := api["audit_policy"]:
        policy = {**policy, "rules": [_NO_PROBES, *policy["rules"]]}
    if is_cis(context.settings):
        flags, policy = flags | cis.API_FLAGS, policy or cis.AUDIT_POLICY
    if policy:
        files[f"{directory}/audit-policy.yaml"] = File(render.document(policy))
        flags |= {
            "audit-policy-file": f"{directory}/audit-policy.yaml",
            "audit-log-path": "/var/log/kubernetes/audit.log",
            "audit-log-maxsize": "100",
            "audit-log-maxbackup": "10",
        }
    admins = context.topology.admins
    hosts = {
        *(*service_names(context.settings), "localhost", context.loopback, *context.addresses),
        *(context.cluster.external_name, *filter(None, [api["virtual_ip"]]), *api["extra_sans"]),
        *(each for node in admins for each in addresses_in_use(node, context.settings)),
    }
    identities = {
        "server": Identity("kubernetes", "kube-apiserver", None, tuple(sorted(hosts)), False),
        "etcd-client": Identity("etcd", "kube-apiserver"),
        "kubelet-client": Identity("kubernetes", addon_values.KUBELET_CLIENT),
        "front-proxy-client": Identity("front-proxy", _AGGREGATOR),
    }
    return daemon.kubernetes(context, "apiserver", api, flags, files, identities)


def service_names(settings: Settings) -> list[str]:
    """The names and the address by which Pods reach the API."""
    full = f"kubernetes.default.svc.{settings['kubernetes']['dns_domain']}"
    short = ("kubernetes", "kubernetes.default", "kubernetes.default.svc")
    return [*short, full, service_address(settings, 1)]


def encryption(keyring: Keyring, *, as_adopted: bool = False) -> str:
    """The first provider writes. With `as_adopted`, kubeadm's API servers can read what it does."""
    own = [{"secretbox": {"keys": [key._asdict() for key in keyring.encryption_keys]}}]
    adopted = keyring.adopted_providers
    providers = [*adopted, *own] if as_adopted else [*own, *adopted]
    return render.document(
        {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["secrets"], "providers": providers}],
        }
    )


def _oidc_flags(context: RenderContext, ca: str) -> dict[str, str]:
    return {
        "oidc-issuer-url": addon_values.dex_issuer(context.cluster),
        "oidc-ca-file": ca,
        "oidc-client-id": context.settings["dex"]["client_id"],
        "oidc-username-claim": "email",
        "oidc-groups-claim": "groups",
        # Without a prefix, a provider's group named system:masters would rule the cluster.
        "oidc-username-prefix": addon_values.OIDC_PREFIX,
        "oidc-groups-prefix": addon_values.OIDC_PREFIX,
    }


def _with_dex(context: RenderContext, api: Section, name: str, given: dict[str, Any]) -> Section:
    """Add Dex to an authentication-config, which cannot be combined with `_oidc_flags`."""
    url, providers = addon_values.dex_issuer(context.cluster), given.get("jwt") or []
    dex = {
        "issuer": {
            "url": url,
            "audiences": [context.settings["dex"]["client_id"]],
            "certificateAuthority": context.ca("kubernetes").text,
        },
        "claimMappings": {
            "username": {"claim": "email", "prefix": addon_values.OIDC_PREFIX},
            "groups": {"claim": "groups", "prefix": addon_values.OIDC_PREFIX},
        },
    }
    return daemon.with_file(api, name, {**given, "jwt": [*providers, dex]})


def _repoint(recorded: Spec, rendered: Spec) -> Spec:
    """Its certificate names the admin nodes, and Dex's issuer may name one."""
    repointed = repointing.copying(_WIRING, "--etcd-servers", "--oidc-issuer-url")(
        recorded, rendered
    )
    return _serving_as(repointed, rendered)


def _serving_as(spec: Spec, other: Spec) -> Spec:
    return replace(spec, identities={**spec.identities, "server": other.identities["server"]})


def _restarts(old: Spec, new: Spec) -> bool:
    """Whether a change needs a restart. A new serving certificate does not."""
    return _serving_as(old, new) != new


def _apiserver_health(context: RenderContext) -> str:
    return f"{https_url(context.node.address, context.settings['api']['backend_port'])}/readyz"


APISERVER = Component(
    name="apiserver",
    label="kube-apiserver",
    roles=[CONTROL_PLANE],
    stage=Stage.API,
    render=_apiserver,
    unit="kube-apiserver",
    ports=lambda node, settings: [settings["api"]["backend_port"]],
    health_url=_apiserver_health,
    gate=Gate.API,
    version_lag=1,
    restarts=_restarts,
    repoint=_repoint,
)
