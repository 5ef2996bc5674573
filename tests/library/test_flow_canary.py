"""A minor upgrade that is tried on one API server, and a run that is held to its preview."""

import pytest

from tests.support import advice
from tests.support.outcomes import Killed, assert_settled, kill
from tests.support.world import bootstrapped

OLD, NEW = "1.33.4", "1.34.3"
NEXT = {"kubernetes": {"version": NEW}}
DAEMONS = ("apiserver", "controller_manager", "scheduler", "kubelet", "kube_proxy")
NO_RETURN = "point of no return"


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


@pytest.fixture
def soaking(lab):
    lab.edit(**NEXT).run("update", only=["m1"])
    return lab


def ahead(world):
    return {
        (name, daemon)
        for name, host in world.fleet.hosts.items()
        for daemon in DAEMONS
        if host.on and daemon in host.files and host.version(daemon) == NEW
    }


def said(world):
    return "\n".join(it["what"] for it in world.status()["problems"])


def test_a_canary_is_one_api_server_and_can_be_taken_back(lab):
    before = lab.starts()
    preview = lab.edit(**NEXT).flow("update", only=["m1"]).preview().render()
    assert NO_RETURN not in preview
    assert "only way back" not in preview
    result = lab.run("update", only=["m1"])
    assert ahead(lab) == {("m1", "apiserver")}
    assert {name for name, own in lab.starts().items() if own != before[name]} == {"m1"}
    assert f"set back to {OLD}, it undoes it" in result.text
    assert "restore" not in result.text
    assert lab.status()["healthy"]
    assert f"m1 is a canary for {NEW}" in said(lab)
    assert "templates" not in said(lab)
    assert not lab.flow("update", only=["m1"]).preview().steps

    assert NO_RETURN not in lab.edit().flow("update").preview().render()
    lab.run("update")
    assert (ahead(lab), "canary" in said(lab)) == (set(), False)
    assert_settled(lab)


def test_a_plain_update_finishes_it_and_is_undone_with_no_loss_of_the_soak(soaking):
    soaking.fleet.data["written"] = "while it soaked"
    rows = soaking.flow("update").preview().render().split("\n")
    [point] = [number for number, row in enumerate(rows) if NO_RETURN in row]
    assert "restart kube-apiserver on m3" in rows[point - 3]
    result = soaking.run("update")
    assert len(ahead(soaking)) == 19
    assert_settled(soaking)
    [(flow, given)] = advice.commands(result.text)
    soaking.edit().run(flow, **given)
    assert (ahead(soaking), soaking.fleet.data) == (set(), {"written": "while it soaked"})


@pytest.mark.parametrize(("dead", "canary"), [("m1", "s1"), ("m2", "m1")])
def test_a_dead_node_is_replaced_while_it_soaks(soaking, dead, canary):
    soaking.fleet.power_off(dead)
    soaking.run("removal", target=dead, replacement="s1")
    assert ahead(soaking) == {(canary, "apiserver")}


@pytest.mark.parametrize("only", ["w1", "worker"])
def test_no_kubelet_goes_ahead_of_the_api_servers(lab, only):
    assert "Update every API server first" in lab.edit(**NEXT).refusal("update", only=[only])


def test_the_apis_that_a_new_version_removes_are_named_before_it(lab):
    lab.fleet.removed_apis = ["widgets in example.test/v1beta1"]
    assert lab.edit(api={"extra_args": {"v": 1}}).flow("update").preview().warnings == []
    warnings = lab.edit(**NEXT).flow("update", only=["m1"]).preview().warnings
    assert any(f"{NEW} removes" in it and "widgets in" in it for it in warnings)


def digest(world, **given):
    return world.flow("update", **given).show().result.digest


def with_password(password, **more):
    return {"registries": {"r.test": {"username": "u", "password": password}}, **more}


def test_the_command_in_a_preview_runs_that_plan_and_then_has_nothing_to_do(lab):
    preview = lab.edit(**NEXT).flow("update").show().result
    flow, given = advice.commands(preview.text)[-1]
    assert given == {"plan": preview.digest}
    assert lab.run(flow, **given).digest == preview.digest
    assert lab.run(flow, **given).changed == []


def test_a_digest_covers_values_arguments_and_drift(lab):
    digests = [digest(lab.edit(**with_password("one")))]
    assert digest(lab) == digests[0]
    digests += [digest(lab, only=["w1"]), digest(lab, reboot=True)]
    lab.fleet.hosts["w1"].running.discard("kube-proxy")
    digests.append(digest(lab))
    for edit in (with_password("two"), with_password("two", nodes={"w1": {"labels": {"a": "b"}}})):
        digests.append(digest(lab.edit(**edit)))
    assert len(set(digests)) == len(digests)


def test_a_run_whose_pillar_has_changed_is_refused_with_the_new_plan(lab):
    reviewed = digest(lab.edit(**with_password("one")))
    text = lab.edit(**with_password("s3cret-two")).refusal("update", plan=reviewed)
    assert "restart containerd on w2" in text
    assert "s3cret" not in text
    [(flow, given)] = advice.commands(text)
    assert given == {"plan": digest(lab)}
    lab.run(flow, **given)


@pytest.mark.parametrize(
    "after", [("m1", "apiserver"), ("m2", "yield-leases"), ("admin", "drain"), ("w1", "reboot")]
)
def test_the_same_command_resumes_that_run_and_no_other(lab, after):
    edit, given = (with_password("a"), {"reboot": True}) if "reboot" in after else (NEXT, {})
    given["plan"] = digest(lab.edit(**edit), **given)
    lab.fleet.after[after] = kill
    with pytest.raises(Killed):
        lab.run("update", **given)
    lab.edit(**edit, kube_proxy={"extra_args": {"v": 3}})
    assert "no longer the one" in lab.refusal("update", **given)
    lab.edit(**edit).run("update", **given)
    assert_settled(lab)
