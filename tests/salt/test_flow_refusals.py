"""Refusals through `salt-run state.orchestrate`.

No flow here can get as far as a step: its minions do not exist, or it is a preview.
"""

import pytest
import yaml

from tests.support.clusters import lab_pillar

EVERY_ROLE = ["admin", "etcd", "control-plane", "worker"]


@pytest.fixture
def store_pillar(master, pillar_roots):
    def store(data, environment="base"):
        root = pillar_roots[environment]
        (root / "top.sls").write_text(yaml.safe_dump({environment: {f"{master.id}*": ["cluster"]}}))
        (root / "cluster.sls").write_text(yaml.safe_dump(data))

    yield store
    for root in pillar_roots.values():
        for path in root.glob("*.sls"):
            path.unlink()


@pytest.fixture
def refusal(master, records):
    def run(sls, **keywords):
        ran = master.salt_run_cli(timeout=120).run("state.orchestrate", sls, **keywords)
        assert ran.returncode == 1, ran
        assert "Traceback" not in ran.stdout + ran.stderr
        assert not any(records.glob("*"))
        [states] = (list(states.values()) for states in ran.data["data"].values())
        assert all((it["result"], it["changes"]) == (False, {}) for it in states)
        [report] = (it for it in states if "saltern" in it)
        return report["comment"]

    return run


def test_a_misspelt_argument(refusal, store_pillar):
    store_pillar({"saltern": lab_pillar()})
    message = refusal("saltern.orch.removal", pillar={"target": "m1", "replacment": "s1"})
    assert "replacment" in message
    assert "replacement" in message


def test_a_target_in_the_stored_pillar_is_not_read(refusal, store_pillar):
    store_pillar({"saltern": lab_pillar(), "target": "m1"})
    assert "needs a target" in refusal("orch.removal")


def test_a_pattern_as_target(refusal, store_pillar):
    store_pillar({"saltern": lab_pillar()})
    assert "'m*'" in refusal("saltern.orch.bootstrap", pillar={"target": "m*"})


def test_no_cluster_in_the_pillar(refusal):
    assert "no `saltern` key" in refusal("orch.kubernetes")


def test_an_invalid_pillar_with_the_command_lines_laid_over_it(refusal, store_pillar):
    store_pillar({"saltern": {**lab_pillar(), "flanel": {}}})
    message = refusal("orch.bootstrap", pillar={"saltern": {"kubernetes": {"version": 1.3}}})
    assert "flanel" in message
    assert "kubernetes.version" in message


def test_two_environments_need_a_pillarenv(refusal, store_pillar):
    store_pillar({"saltern": lab_pillar()})
    nodes = {"elsewhere": {"address": "192.0.2.9", "roles": EVERY_ROLE}}
    store_pillar({"saltern": {**lab_pillar(), "name": "b", "nodes": nodes}}, "second")
    assert "pillarenv=" in refusal("saltern.orch.bootstrap")
    message = refusal("saltern.orch.bootstrap", pillarenv="second")
    assert "no answer from elsewhere (it has no accepted Salt key)." in message


def test_a_real_minion_is_observed_and_found_unfit(refusal, store_pillar, minion):
    """A preview only, and with an address that this machine does not have."""
    nodes = {minion.id: {"address": "203.0.113.254", "roles": EVERY_ROLE}}
    store_pillar({"saltern": {**lab_pillar(), "nodes": nodes, "timeouts": {"silence": 60}}})
    assert f"not fit for their roles:\n  {minion.id} " in refusal("orch.bootstrap", test=True)
