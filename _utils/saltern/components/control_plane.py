"""The API server, the controller manager and the scheduler."""

from collections.abc import Mapping
from functools import partial

from saltern import paths, ports
from saltern.components import addon_values, downloads, etcd, render, rewiring
from saltern.components.descriptor import Component, Gate, Stage
from saltern.components.spec import File, RenderContext, Spec, secret_file
from saltern.model import CONTROL_PLANE, Settings, dex_enabled, https_url, service_address
from saltern.pki import Identity

_AGGREGATOR = "front-proxy-client"


def daemon(
    context: RenderContext,
    program: str,
    flags: Mapping[str, str],
    files: Mapping[str, File],
    identities: Mapping[str, Identity],
) -> Spec:
    """Any of Kubernetes' own programs, run by systemd."""
    download = downloads.kubernetes(context, program)
    return Spec(
        files={**files, **render.unit(program, download.path, flags)},
        identities=identities,
        version=context.settings["kubernetes"]["version"],
        downloads=(download,),
        shown=render.shown_flags(flags),
    )


def _apiserver(context: RenderContext) -> Spec:
    api, kubernetes = context.settings["api"], context.settings["kubernetes"]
    directory, address = paths.directory("apiserver"), context.node.address
    service_name = f"kubernetes.default.svc.{kubernetes['dns_domain']}"
    files = {
        f"{directory}/ca.crt": context.ca("kubernetes"),
        f"{directory}/etcd-ca.crt": context.ca("etcd"),
        f"{directory}/front-proxy-ca.crt": context.ca("front-proxy"),
        f"{directory}/service-account.key": secret_file(context.keyring.service_account_key),
        f"{directory}/encryption.yaml": secret_file(_encryption(context)),
    }
    flags = {
        "advertise-address": address,
        "bind-address": address,
        "secure-port": str(api["backend_port"]),
        "allow-privileged": "true",
        "authorization-mode": "Node,RBAC",
        "enable-admission-plugins": "NodeRestriction",
        "profiling": "false",
        "client-ca-file": f"{directory}/ca.crt",
        "tls-cert-file": f"{directory}/server.crt",
        "tls-private-key-file": f"{directory}/server.key",
        "etcd-servers": ",".join(etcd.endpoints(context)),
        "etcd-cafile": f"{directory}/etcd-ca.crt",
        "etcd-certfile": f"{directory}/etcd-client.crt",
        "etcd-keyfile": f"{directory}/etcd-client.key",
        "encryption-provider-config": f"{directory}/encryption.yaml",
        "kubelet-certificate-authority": f"{directory}/ca.crt",
        "kubelet-client-certificate": f"{directory}/kubelet-client.crt",
        "kubelet-client-key": f"{directory}/kubelet-client.key",
        "kubelet-preferred-address-types": "InternalIP",
        "service-account-issuer": f"https://{service_name}",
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
    if dex_enabled(context.settings):
        flags |= _oidc_flags(context, f"{directory}/ca.crt")
    if api["audit_policy"]:
        files[f"{directory}/audit-policy.yaml"] = File(render.document(api["audit_policy"]))
        flags |= {
            "audit-policy-file": f"{directory}/audit-policy.yaml",
            "audit-log-path": "/var/log/kubernetes/audit.log",
            "audit-log-maxsize": "100",
            "audit-log-maxbackup": "10",
        }
    hosts = {
        *("kubernetes", "kubernetes.default", "kubernetes.default.svc", service_name),
        *("localhost", context.loopback, address, service_address(context.settings, 1)),
        *(context.cluster.external_name, context.cluster.admin.address, *api["extra_sans"]),
    }
    identities = {
        "server": Identity("kubernetes", "kube-apiserver", None, tuple(sorted(hosts)), False),
        "etcd-client": Identity("etcd", "kube-apiserver"),
        "kubelet-client": Identity("kubernetes", "kube-apiserver-kubelet-client"),
        "front-proxy-client": Identity("front-proxy", _AGGREGATOR),
    }
    return daemon(context, "kube-apiserver", flags | api["extra_args"], files, identities)


def _controller_manager(context: RenderContext) -> Spec:
    kubernetes, directory = context.settings["kubernetes"], paths.directory("controller_manager")
    flags = {
        "cluster-name": context.cluster.name,
        "allocate-node-cidrs": "true",
        "cluster-cidr": kubernetes["pod_cidr"],
        "node-cidr-mask-size": str(kubernetes["node_prefix"]),
        "service-cluster-ip-range": kubernetes["service_cidr"],
        "root-ca-file": f"{directory}/ca.crt",
        "service-account-private-key-file": f"{directory}/service-account.key",
        "use-service-account-credentials": "true",
    }
    files = {f"{directory}/service-account.key": secret_file(context.keyring.service_account_key)}
    return _controller(context, "controller_manager", flags, files)


def _scheduler(context: RenderContext) -> Spec:
    return _controller(context, "scheduler", {}, {})


def _controller(
    context: RenderContext,
    component: str,
    flags: Mapping[str, str],
    files: Mapping[str, File],
) -> Spec:
    program = _program(component)
    kubeconfig = paths.kubeconfig(component)
    all_flags = {
        "kubeconfig": kubeconfig,
        "authentication-kubeconfig": kubeconfig,
        "authorization-kubeconfig": kubeconfig,
        "bind-address": context.loopback,
        "tls-cert-file": paths.certificate(component, "server"),
        "tls-private-key-file": paths.key(component, "server"),
        "profiling": "false",
        **flags,
        **context.settings[component]["extra_args"],
    }
    identities = {
        "client": Identity("kubernetes", f"system:{program}"),
        "server": Identity("kubernetes", program, hosts=(context.loopback,), client=False),
    }
    all_files = {**render.api_client(context, component), **files}
    return daemon(context, program, all_flags, all_files, identities)


def _program(component: str) -> str:
    return "kube-" + component.replace("_", "-")


def _lease(component: str, settings: Settings) -> str:
    flags = settings[component]["extra_args"]
    return str(flags.get("leader-elect-resource-name", _program(component)))


def _encryption(context: RenderContext) -> str:
    key = {"name": "first", "secret": context.keyring.encryption_key}
    return render.document(
        {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [
                {"resources": ["secrets"], "providers": [{"secretbox": {"keys": [key]}}]}
            ],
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


def _apiserver_health(context: RenderContext) -> str:
    return f"{https_url(context.node.address, context.settings['api']['backend_port'])}/readyz"


APISERVER = Component(
    name="apiserver",
    label="kube-apiserver",
    roles=[CONTROL_PLANE],
    stage=Stage.API,
    sls="saltern.apiserver.running",
    render=_apiserver,
    unit="kube-apiserver",
    ports=lambda node, settings: [settings["api"]["backend_port"]],
    health_url=_apiserver_health,
    gate=Gate.API,
    version_lag=1,
    rewire=rewiring.copying(r'--etcd-servers=[^"]*', "--etcd-servers"),
)
CONTROLLER_MANAGER = Component(
    name="controller_manager",
    label="kube-controller-manager",
    roles=[CONTROL_PLANE],
    stage=Stage.CONTROLLERS,
    sls="saltern.controller_manager.running",
    render=_controller_manager,
    unit="kube-controller-manager",
    ports=lambda node, settings: [ports.CONTROLLER_MANAGER],
    health_url=lambda context: f"{https_url(context.loopback, ports.CONTROLLER_MANAGER)}/healthz",
    gate=Gate.CONTROLLERS,
    lease=partial(_lease, "controller_manager"),
    version_lag=1,
)
SCHEDULER = Component(
    name="scheduler",
    label="kube-scheduler",
    roles=[CONTROL_PLANE],
    stage=Stage.CONTROLLERS,
    sls="saltern.scheduler.running",
    render=_scheduler,
    unit="kube-scheduler",
    ports=lambda node, settings: [ports.SCHEDULER],
    health_url=lambda context: f"{https_url(context.loopback, ports.SCHEDULER)}/healthz",
    gate=Gate.SCHEDULING,
    lease=partial(_lease, "scheduler"),
    version_lag=1,
)
