"""A flow's phases: what each holds, and what happens between two of them."""

import pytest
import yaml

from saltern import flows
from saltern.common import tree
from saltern.common.errors import SalternError
from saltern.engine import sls
from saltern.record import lock
from tests.support.outcomes import assert_settled
from tests.support.world import bootstrapped


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def shipped(flow):
    return yaml.safe_load((tree.root() / f"salt/saltern/orch/{flow}.sls").read_text())


def actions_by_phase(lab, **given):
    run = lab.flow("removal", **given).show()
    return {
        name: [run.result.steps[position].action for position in phase.steps]
        for name, phase in run.phases.items()
    }


def until_drained(lab):
    run = lab.flow("removal", target="m1").start()
    run.take("join")
    run.take("drain")
    return run


def is_locked(lab):
    return lock.is_held(lock.path_of(lab.records, "lab"))


@pytest.mark.parametrize("flow", flows.ALL)
def test_each_shipped_file_is_the_whole_flow(flow):
    chunks = [
        {"__id__": name, "__sls__": flow, "state": "saltern_flow", "fun": function.split(".")[1]}
        | {key: value for argument in arguments for key, value in argument.items()}
        for name, state in shipped(flow).items()
        for function, arguments in state.items()
    ]
    sls.require_whole(chunks[0], chunks, flows.ALL[flow].phases)
    with pytest.raises(SalternError, match="is not the whole"):
        sls.require_whole(chunks[0], [chunks[0], *chunks[2:]], flows.ALL[flow].phases)


def test_one_orchestration_can_include_any_flows():
    names = [name for flow in flows.ALL for name in shipped(flow)]
    assert len(names) == len(set(names))


def test_a_live_target_leaves_after_its_drain_and_a_dead_one_before_the_join(lab):
    live = actions_by_phase(lab, target="m1")
    assert (live["drain"], live["clean"], live["check"]) == (["drain"], ["clean"], ["verify"])
    assert (live["join"][-1], live["leave"][0]) == ("repoint", "stop")
    assert live["leave"][-1] == "etcd-remove"
    lab.fleet.power_off("m1")
    dead = actions_by_phase(lab, target="m1")
    assert "etcd-remove" in dead["join"]
    assert (dead["leave"], dead["clean"]) == (["delete-node"], [])


def test_no_worker_of_a_list_leaves_before_the_drain_phase_ends(tmp_path):
    lab = bootstrapped(tmp_path, nodes={"w3": {"address": "192.0.2.23", "roles": ["worker"]}})
    phases = actions_by_phase(lab, target=["w1", "w2"])
    assert (phases["join"], phases["drain"]) == ([], ["drain"])


@pytest.mark.parametrize("then", [{}, {"cancel": True}])
def test_a_flow_stopped_between_phases_can_be_resumed_or_cancelled(lab, then):
    run = until_drained(lab)
    assert is_locked(lab)
    run.stop(SalternError("Mine: it failed."))
    assert not is_locked(lab)
    assert run.result.error.startswith("Stopped before step ")
    assert "Or cancel it" in run.result.error
    run.take("leave")
    assert lab.fleet.voters == ["m1", "m2", "m3", "s1"]
    lab.run("removal", target="m1", **then)
    assert lab.fleet.voters == (["m1", "m2", "m3"] if then else ["m2", "m3", "s1"])
    assert_settled(lab)


def test_a_cancel_is_over_after_the_first_phase(lab):
    until_drained(lab).stop(SalternError("Mine: it failed."))
    run = lab.flow("removal", target="m1", cancel=True).start()
    run.take("join")
    assert (run.result.outcome, is_locked(lab)) == ("complete", False)


def test_a_phase_out_of_turn_stops_the_flow(lab):
    before, run = lab.on_disk(), lab.flow("removal", target="m1").start()
    run.take("leave")
    assert "Nothing was changed.\n  The phase leave came out of turn." in run.result.error
    assert (lab.on_disk(), is_locked(lab)) == (before, False)


def test_a_flow_whose_lock_file_is_deleted_tells_the_truth_and_spares_the_next_ones(lab):
    run, path = until_drained(lab), lock.path_of(lab.records, "lab")
    path.unlink()
    with lock.held(path, "another"):
        for phase in ("leave", "clean", "check"):
            run.take(phase)
        assert (run.result.outcome, lock.holder(path)) == ("complete", "another")
