"""The controller manager and the scheduler."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial

from saltern.common import overlay, paths, ports
from saltern.common.flags import Section, document, last
from saltern.common.model import CONTROL_PLANE, Settings, family, https_url, node_prefixes
from saltern.common.pki import SIGNER, Identity
from saltern.components import daemon, render
from saltern.components.descriptor import Component, Gate, Stage
from saltern.components.spec import File, RenderContext, Spec, secret_file

SIGNING_FILES = "cluster-signing-*-file"


def _controller_manager(context: RenderContext) -> Spec:
    kubernetes, directory = context.settings["kubernetes"], paths.directory("controller_manager")
    flags = {
        "cluster-name": context.cluster.name,
        **_node_ranges(context.settings),
        "service-cluster-ip-range": kubernetes["service_cidr"],
        "root-ca-file": f"{directory}/root-ca.crt",
        "service-account-private-key-file": f"{directory}/service-account.key",
        "use-service-account-credentials": "true",
    }
    files = {
        f"{directory}/root-ca.crt": context.ca_with_signers(),
        f"{directory}/service-account.key": daemon.service_account_keys(context),
    }
    section = context.section("controller_manager")
    has_own_signer = any(fnmatchcase(flag, SIGNING_FILES) for flag in section["extra_args"])
    if (signer := context.keyring.authorities.get(SIGNER)) and not has_own_signer:
        files[f"{directory}/signer-ca.crt"] = File(signer.certificate)
        files[f"{directory}/signer-ca.key"] = secret_file(signer.key)
        flags |= {
            "cluster-signing-cert-file": f"{directory}/signer-ca.crt",
            "cluster-signing-key-file": f"{directory}/signer-ca.key",
            # With a role binding that kubeadm has left, a kubelet could renew itself for ever.
            "controllers": "*,-csrapproving",
        }
    return _controller(context, "controller_manager", section, flags, files)


def _node_ranges(settings: Settings) -> dict[str, str]:
    if not (prefixes := node_prefixes(settings)):
        return {"allocate-node-cidrs": "false"}
    # The flag that names no family is refused for dual stack.
    sizes = {
        "node-cidr-mask-size" + f"-ipv{family(cidr)}" * (len(prefixes) > 1): str(prefix)
        for cidr, prefix in prefixes.items()
    }
    return {"allocate-node-cidrs": "true", "cluster-cidr": ",".join(prefixes), **sizes}


def _scheduler(context: RenderContext) -> Spec:
    section = context.section("scheduler")
    if found := document(section, "config"):
        # With a file, the scheduler ignores the flags that say these.
        name, given = found
        own = {
            "clientConnection": {"kubeconfig": paths.kubeconfig("scheduler")},
            "enableProfiling": False,
        }
        section = daemon.with_file(
            section, name, overlay.laid_over(own, overlay.without_nulls(given))
        )
    return _controller(context, "scheduler", section, {}, {})


def _controller(
    context: RenderContext,
    component: str,
    section: Section,
    flags: Mapping[str, str],
    files: Mapping[str, File],
) -> Spec:
    program = daemon.program(component)
    kubeconfig = paths.kubeconfig(component)
    all_flags = {
        "kubeconfig": kubeconfig,
        "authentication-kubeconfig": kubeconfig,
        "authorization-kubeconfig": kubeconfig,
        "bind-address": context.metrics_address,
        "tls-cert-file": paths.certificate(component, "server"),
        "tls-private-key-file": paths.key(component, "server"),
        "profiling": "false",
        **flags,
    }
    identities = {
        "client": Identity("kubernetes", f"system:{program}"),
        "server": Identity(
            "kubernetes", program, hosts=(context.loopback, context.node.address), client=False
        ),
    }
    all_files = {**render.api_client(context, component), **files}
    return daemon.kubernetes(context, component, section, all_flags, all_files, identities)


def _health(port: int, context: RenderContext) -> str:
    return f"{https_url(context.metrics_address, port)}/healthz"


def _lease(component: str, settings: Settings) -> str:
    section = settings[component]
    _, given = document(section, "config") or ("", {})
    from_file = (given.get("leaderElection") or {}).get("resourceName")
    from_flag = last(section["extra_args"], "leader-elect-resource-name")
    return str(from_flag or from_file or daemon.program(component))


CONTROLLER_MANAGER = Component(
    name="controller_manager",
    label="kube-controller-manager",
    roles=[CONTROL_PLANE],
    stage=Stage.CONTROLLERS,
    render=_controller_manager,
    unit="kube-controller-manager",
    ports=lambda node, settings: [ports.CONTROLLER_MANAGER],
    health_url=partial(_health, ports.CONTROLLER_MANAGER),
    gate=Gate.CONTROLLERS,
    lease=partial(_lease, "controller_manager"),
    version_lag=1,
)
SCHEDULER = Component(
    name="scheduler",
    label="kube-scheduler",
    roles=[CONTROL_PLANE],
    stage=Stage.CONTROLLERS,
    render=_scheduler,
    unit="kube-scheduler",
    ports=lambda node, settings: [ports.SCHEDULER],
    health_url=partial(_health, ports.SCHEDULER),
    gate=Gate.SCHEDULING,
    lease=partial(_lease, "scheduler"),
    version_lag=1,
)
