"""Plan the way back from an adoption that has not passed its point of no return."""

from saltern.checks import unfinished
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.model import CONTROL_PLANE, https_url
from saltern.common.wording import listed
from saltern.components import HOST
from saltern.flows.adopt.takeover import KEY, TAKEN_OVER, bind_admins, rollback
from saltern.observe.state import ObservedState
from saltern.plan import actions, teardown
from saltern.plan.desired import DesiredState
from saltern.plan.plan import Plan
from saltern.plan.steps import Step
from saltern.record.rendering import topology_of
from saltern.record.state import Unfinished


def plan(observed: ObservedState) -> Plan:
    state, flow = observed.state, observed.state.unfinished.get(KEY)
    if flow is None:
        raise Refused("no adoption is under way, so there is nothing to cancel.")
    if done := unfinished.point_of_no_return(observed, flow):
        reason = f"the adoption cannot be cancelled: {done}."
        raise Refused(reason, "Finish it:", orchestrate("adopt"))
    servers = [name for name in state.holders(CONTROL_PLANE) if name in observed.hosts]
    if not servers:
        raise Refused("no control-plane node answers.", "Bring one back first.")
    state = state.with_unfinished(KEY, Unfinished("adopt", {"cancel": True}, flow.progress))
    desired = DesiredState(observed, state, topology_of(state))
    ours = sorted(filter(observed.is_ours, state.nodes), key=lambda name: name in servers)
    steps = [
        step
        for name in ours
        for step in rollback(
            desired, [name], TAKEN_OVER, stops_etcd="etcd" in observed.hosts[name].running
        )
    ]
    steps += [bind_admins(observed, name, []) for name in ours[-1:] if name in servers]
    if ours:
        steps.append(teardown.clean_in_use(observed, ours, [HOST], f"clean {listed(ours)}"))
    port = state.settings["api"]["backend_port"]
    up = [desired.node(name) for name in sorted(state.nodes) if name in observed.hosts]
    names = [node.node_name for node in up if node.runs_kubelet]
    verify = {
        name: [actions.VerifyKubeadm(https_url(desired.node(name).address, port), names)]
        for name in servers
    }
    title = "check the cluster as kubeadm's admin.conf reaches it"
    silent = state.nodes.keys() - observed.hosts.keys()
    return Plan(
        headline="Cancel the adoption.",
        key=KEY,
        begin=state,
        steps=steps,
        done=state,
        check=Step(title, verify, observed.timeout("check"), kind="verify"),
        summary=f"Cluster {state.name} works, and is kubeadm's again.",
        warnings=[f"No answer from {listed(silent)}. Reinstall before using again."] * bool(silent),
        ends_cluster=True,
    )
