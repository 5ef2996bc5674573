"""The controller manager and the scheduler."""

from collections.abc import Mapping
from functools import partial

from saltern.common import overlay, paths, ports
from saltern.common.flags import Section, document, last
from saltern.common.model import CONTROL_PLANE, Settings, https_url
from saltern.common.pki import Identity
from saltern.components import daemon, render
from saltern.components.descriptor import Component, Gate, Stage
from saltern.components.spec import File, RenderContext, Spec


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
    files = {f"{directory}/service-account.key": daemon.service_account_keys(context)}
    return _controller(
        context, "controller_manager", context.section("controller_manager"), flags, files
    )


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
