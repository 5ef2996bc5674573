import json

import pytest
import yaml

from saltern_cli.main import main
from tests.support.clusters import lab_pillar


@pytest.fixture
def saltern_plan(tmp_path, capsys):
    def run(options, pillar=None):
        path = tmp_path / "cluster.sls"
        path.write_text(yaml.safe_dump({"saltern": pillar or lab_pillar()}))
        code = main(["plan", "removal", str(path), *options.split()])
        return code, *capsys.readouterr()

    return run


def membership(out):
    steps = json.loads(out)["steps"]
    return [f"{step['action']} {step['node']}" for step in steps if "etcd-" in step["action"]]


def test_the_plan_starts_with_the_name_of_the_cluster(saltern_plan):
    code, out, _ = saltern_plan("--target m1")
    assert code == 0
    assert out.startswith("Cluster lab\nRemove m1 (control-plane, etcd) and replace it with s1,")


def test_json(saltern_plan):
    code, out, _ = saltern_plan("--target m1 --leader m1 --json")
    answer = json.loads(out)
    assert code == 0
    assert {key for step in answer.pop("steps") for key in step} == {"action", "node", "why"}
    assert answer == {"replacement": "s1", "roles": ["control-plane", "etcd"], "warnings": []}
    assert membership(out) == [
        "etcd-add-learner s1",
        "etcd-start s1",
        "etcd-promote s1",
        "etcd-move-leader m2",
        "etcd-remove m1",
    ]


def test_a_refusal_exits_1(saltern_plan):
    reason = "removing m1 would leave 1 healthy voter of 2, because m3 does not answer."
    code, out, err = saltern_plan("--target m1 --down w1,m3")
    assert (code, out, err.splitlines()[0]) == (1, "", f"Refused: {reason}")
    code, out, err = saltern_plan("--target m1 --down m3 --down w1 --json")
    assert (code, json.loads(out), err) == (1, {"refused": reason}, "")


def test_a_down_host_that_replaces_itself_counts_as_rebuilt(saltern_plan):
    _, out, _ = saltern_plan("--target m1 --replacement m1 --down m1 --json")
    assert membership(out)[:2] == ["etcd-remove m1", "etcd-add-learner m1"]


def test_etcd_is_where_bootstrap_would_put_it_and_a_deferral_is_a_warning(saltern_plan):
    pillar = lab_pillar()
    pillar["etcd"] |= {"members": 5, "on_workers": True}
    for name in ("m1", "m2", "m3"):
        pillar["nodes"][name]["roles"] = ["control-plane"]
    code, out, _ = saltern_plan("--target w1 --down w1,m2 --json", pillar)
    assert (code, membership(out)) == (0, ["etcd-remove w1"])
    assert "s1 stays reserved" in json.loads(out)["warnings"][-1]


def test_a_worker_gets_etcd_only_with_the_setting(saltern_plan):
    pillar = lab_pillar()
    del pillar["nodes"]["s1"]
    code, out, _ = saltern_plan("--target m1 --json", pillar)
    assert (code, json.loads(out)["refused"]) == (1, "etcd would move from m1 to the worker w1.")
    pillar["etcd"]["on_workers"] = True
    assert "etcd-promote w1" in membership(saltern_plan("--target m1 --json", pillar)[1])


def test_unknown_names_are_reported_together(saltern_plan):
    code, out, err = saltern_plan("--target m1 --down m9 --leader w1")
    assert (code, out) == (1, "")
    assert err.splitlines() == [
        "--down: 'm9' is not a node.",
        "--leader: 'w1' is not one of the etcd nodes: m1, m2, m3.",
    ]


@pytest.mark.parametrize("options", ["", "--target m1 --replacement s1 --shrink"])
def test_a_wrong_call_exits_2(saltern_plan, capsys, options):
    with pytest.raises(SystemExit, match="2"):
        saltern_plan(options)
    assert "saltern plan removal: error" in capsys.readouterr().err
