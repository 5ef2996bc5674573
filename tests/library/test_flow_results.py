"""What a flow returns, fires and leaves in the history."""

import contextvars
import json
import shlex

import pytest
import salt.utils.args

from saltern import flows
from saltern.common import commands
from saltern.common.errors import InvalidInput
from saltern.engine import history
from saltern.engine.result import Result
from tests.support.outcomes import Killed, kill
from tests.support.world import bootstrapped


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def test_a_run_has_the_steps_of_its_preview_each_with_a_result_and_a_duration(lab):
    given = {"target": "m1", "replacement": "s1"}
    planned = Result.planned("removal", lab.flow("removal", **given).preview())
    assert lab.events == []
    result = lab.run("removal", **given)
    assert [it.title for it in result.steps] == [it.title for it in planned.steps]
    assert {(it.result, it.duration) for it in planned.steps} == {(None, None)}
    assert all(it.result and it.duration >= 0 for it in result.steps)
    about = {it.action: it.nodes for it in result.steps}
    assert (about["drain"], about["etcd-remove"], about["etcd-promote"]) == (["m1"], ["m1"], ["s1"])
    assert Result.from_dict(json.loads(json.dumps(result.to_dict()))).text == result.text


@pytest.mark.parametrize(
    ("target", "row", "parts"),
    [
        ("m1", "remove m1 from etcd", ["move etcd's clients off m1", "remove m1 from etcd"]),
        (["w1", "w3"], "drain w1", ["drain w1", "wait for the workloads from w1"]),
    ],
)
def test_a_row_of_several_parts_lists_each_in_its_turn(tmp_path, target, row, parts):
    lab = bootstrapped(tmp_path, nodes={"w3": {"address": "192.0.2.23", "roles": ["worker"]}})
    [step] = (it for it in lab.flow("removal", target=target).preview().steps if it.title == row)
    assert [line[2:] for line in step.details() if line.startswith("- ")] == parts


def test_a_stopped_run_says_which_step_failed_and_which_never_ran(lab):
    lab.fleet.failing.add(("admin", "delete-node"))
    result = lab.attempt("removal", target="w1")
    verdicts = {it.action: it.result for it in result.steps}
    assert (verdicts["drain"], verdicts["delete-node"], verdicts["verify"]) == (True, False, None)
    (tag, start), *steps = lab.events
    assert (tag.split("/")[::3], start["outcome"]) == (["saltern", "start"], "planned")
    assert [(data["cluster"], data["title"], data["result"]) for _, data in steps] == [
        ("lab", it.title, it.result) for it in result.steps if it.result is not None
    ]


def test_the_history_tells_a_running_flow_from_a_killed_one(lab):
    def outcomes():
        return [it["outcome"] for it in history.listing(lab.master(), lab.pillar)[0]["flows"]]

    seen = []
    lab.fleet.after["admin", "drain"] = lambda: (seen.extend(outcomes()), kill())
    with pytest.raises(Killed):
        lab.attempt("removal", target="w1")
    lab.run("removal", target="w1")
    assert seen == ["complete", "running"]
    assert outcomes() == ["complete", "unfinished", "complete"]

    _, killed, resumed = lab.store.history()
    assert "drain w1" in history.one(lab.master(), lab.pillar, killed)[1]
    entry, text = history.one(lab.master(), lab.pillar, resumed)
    assert (entry["user"], entry["arguments"]) == ("root", {"target": "w1"})
    assert text.count(" done ") == len(entry["steps"])
    with pytest.raises(InvalidInput, match="has no flow 1"):
        history.one(lab.master(), lab.pillar, "1")


def test_an_entry_of_the_first_format_is_shown(lab):
    old = {
        "flow": "update",
        "arguments": {},
        "user": "root",
        "started": "2026-01-01T00:00:00+00:00",
    }
    lab.store.save_history("1", {**old, "plan": "The plan.", "result": "stopped", "text": "Why."})
    entry, text = history.one(lab.master(), lab.pillar, "1")
    assert (entry["outcome"], entry["steps"], entry["error"]) == ("stopped", [], "Why.")
    assert text.endswith("The plan.\n\nWhy.")
    assert "stopped" in history.listing(lab.master(), lab.pillar)[1].splitlines()[0]


@pytest.mark.parametrize(
    "name",
    ["w1", "007", "no", "None", "1e3", "a b", "a=b", "-x", "é", "it's", "/a #b", "a: #", "🧂"],
)
def test_salt_run_reads_a_printed_command_back_as_it_was_meant(name):
    def printed(flow, **given):
        commands.ROUTE.set(commands.Route(is_runner=True))
        words = shlex.split(commands.orchestrate(flow, **given))[2:]
        assert not any(word.startswith("-") for word in words)
        return salt.utils.args.parse_input(words, condition=False)

    for target in (name, [name, "w2"]):
        given = {"target": target, "shrink": True}
        [first], keywords = contextvars.copy_context().run(printed, "removal", **given)
        assert flows.ALL["removal"].read({"target": first, **keywords}) == given
    _, keywords = contextvars.copy_context().run(printed, "update", only=[name])
    assert flows.ALL["update"].read(keywords) == {"only": [name]}
    words = shlex.split(commands.runner("snapshot", member=name))[2:]
    assert salt.utils.args.parse_input(words, condition=False) == ([], {"member": name})


def test_a_flow_that_changes_only_the_record_has_changes(lab):
    assert not lab.run("update").has_changes
    path = lab.snapshot().path
    (lab.store.directory / "cluster.json").unlink()
    result = lab.run("restore", snapshot=str(path), record_only=True)
    assert (result.has_changes, result.changed) == (True, [])
