"""The `etcd_member` states and functions, through real Salt against real etcd."""

import shlex
import threading
from pathlib import Path

import pytest
from salt.exceptions import CommandExecutionError, SaltInvocationError

from saltern.config import nodes as config_nodes
from saltern.node.etcd import snapshot
from tests.support.etcd import NEW, OLD, Cluster, Relay, eventually, free_port

VOTERS = {"cp1": "voter", "cp10": "voter", "cp11": "voter"}
# A state that must fail by waiting. Long enough for whole surveys on a loaded machine.
BRIEFLY = 4


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("etcd"), NEW, VOTERS, tls=True) as cluster:
        yield cluster


@pytest.fixture
def three(shared):
    """A cluster that each test leaves with the members it had."""
    shared.settle()
    return shared


def converge(state, witness, **arguments):
    """Run dry, live and again; return the live changes, which the dry run must have foreseen."""
    witness.wait_until_serving()  # so that it has applied every earlier change
    before = witness.members()
    dry = state(test=True, **arguments)
    assert dry.result is None, dry.comment
    assert witness.members() == before
    live = state(**arguments)
    assert live.result is True, live.comment
    assert live.changes.keys() == dry.changes.keys()
    for test in (True, False):
        again = state(test=test, **arguments)
        assert (again.result, again.changes) == (True, {}), again.comment
    return live.changes


def failure(result):
    assert result.result is False, result.comment
    assert "Traceback" not in result.comment
    return result.comment


@pytest.mark.parametrize(("version", "tls"), [(OLD, True), (NEW, False)])
def test_replacing_the_leader_loses_no_write(states, tmp_path, version, tls):
    with Cluster(tmp_path, version, VOTERS, tls=tls) as cluster:
        etcd, witness, new = states.etcd_member, cluster["cp10"], cluster["cp2"]
        at = cluster.arguments("cp1")
        witness.ctl("put", "precious", "kept")

        join = {"name": "cp2", "peer_url": new.peer_url, **at}
        added = converge(etcd.present, witness, learner=True, **join)
        assert sorted(cluster.leader().members().values()) == ["learner", "voter", "voter", "voter"]
        new.start(added["initial_cluster"])
        eventually(lambda: "cp2" in witness.members())
        assert converge(etcd.present, witness, **join) == {"promoted": "cp2"}
        assert etcd.present(learner=True, **join).changes == {}

        assert etcd.leader(name="cp1", **at).result is True
        # The only endpoint is the member that leaves.
        assert etcd.absent(name="cp1", test=True, **at).changes.keys() == {"leader", "removed"}
        gone = etcd.absent(name="cp1", **at)
        assert gone.result is True, gone.comment
        assert (gone.changes["leader"]["old"], gone.changes["removed"]) == ("cp1", "cp1")

        assert new.ctl("get", "precious", "--print-value-only") == "kept\n"
        assert new.members() == {"cp2": "voter", "cp10": "voter", "cp11": "voter"}
        whole = etcd.healthy(name="x", members=["cp2", "cp10", "cp11"], **cluster.arguments())
        assert whole.result is True, whole.comment


def test_a_frozen_voter_blocks_all_but_its_own_removal(states, masterless, tmp_path):
    with Cluster(tmp_path, OLD, VOTERS) as cluster:
        etcd, at = states.etcd_member, cluster.arguments()
        target, frozen = cluster.followers()
        with frozen.frozen():
            refusal = failure(etcd.absent(name=target.name, timeout=BRIEFLY, **at))
            assert f"because {frozen.name} does not answer (timed out after" in refusal
            assert "Nothing was changed" in refusal
            join = etcd.present(name="cp2", peer_url=cluster["cp2"].peer_url, test=True, **at)
            assert f"while {frozen.name} does not answer" in failure(join)
            assert target.members() == VOTERS

            program, *advised = shlex.split(refusal.splitlines()[-1])
            assert program == "salt-call"
            ran = masterless.salt_call_cli(timeout=120).run(*advised)
            assert (ran.returncode, ran.data) == (0, {"removed": frozen.name}), ran
            target.wait_until_serving()
            assert target.members().keys() == VOTERS.keys() - {frozen.name}

        target.kill()
        refusal = failure(etcd.absent(name=target.name, test=True, **at))
        assert "etcd has no quorum" in refusal


def test_gates_hold_while_a_voter_is_frozen_and_open_when_it_thaws(states, three):
    etcd, leader = states.etcd_member, three.leader()
    at = three.arguments(leader.name)
    sleeper = three.followers()[0]
    with sleeper.frozen():
        dry = etcd.dispensable(name=leader.name, test=True, **at)
        assert dry.result is None
        assert f"is needed while {sleeper.name} does not answer" in dry.comment
        assert etcd.dispensable(name=sleeper.name, **at).result is True
        assert etcd.healthy(name="x", ignore=[sleeper.name], **at).result is True

    thaw = sleeper.frozen()
    thaw.__enter__()
    timer = threading.Timer(3, thaw.__exit__, (None, None, None))
    timer.start()
    gate = etcd.dispensable(name=leader.name, **at)
    assert timer.finished.is_set()
    assert gate.result is True, gate.comment
    assert gate.changes["leader"]["old"] == leader.name
    assert not leader.leads()


def test_healthy_says_what_it_last_saw(states, three):
    wanted = {"name": "x", "members": ["cp1", "cp10"], **three.arguments()}
    assert states.etcd_member.healthy(test=True, **wanted).result is None
    comment = failure(states.etcd_member.healthy(timeout=BRIEFLY, **wanted))
    assert "Last seen: the voters are cp1, cp10, cp11, not cp1, cp10." in comment


def test_leadership_moves_to_the_named_voter(states, modules, three):
    first, second = three.followers()
    changes = converge(states.etcd_member.leader, first, name=first.name, **three.arguments())
    assert changes["leader"]["new"] == first.name
    assert first.leads()
    modules.etcd_member.move_leader(second.name, **three.arguments())
    assert second.leads()
    listed = modules.etcd_member.list(**three.arguments())
    assert listed["leader"] == f"{second.status()['leader']:x}"


def test_a_nameless_learner_is_its_node_and_blocks_others(states, modules, three):
    etcd, at, witness = states.etcd_member, three.arguments(), three.leader()
    url = three["cp2"].peer_url
    peers = modules.etcd_member.add("cp2", url, **at)["initial_cluster"]
    assert modules.etcd_member.add("cp2", url, **at) == {"initial_cluster": peers}
    witness.wait_until_serving()
    (learner_id,) = witness.members().keys() - VOTERS.keys()

    comment = failure(etcd.present(name="cp2", peer_url=url, timeout=BRIEFLY, **at))
    assert "The learner is left in place" in comment
    assert f"--initial-cluster={peers}" in comment

    blocked = failure(etcd.present(name="cp3", peer_url=three["cp3"].peer_url, **at))
    assert learner_id in blocked.splitlines()[-1]
    assert converge(etcd.absent, witness, name=learner_id, **at) == {"removed": learner_id}


def test_a_learner_that_caught_up_and_died_is_not_promoted(modules, tmp_path):
    with Cluster(tmp_path, OLD, ["cp1"]) as cluster:
        etcd, at, learner = modules.etcd_member, cluster.arguments(), cluster["cp2"]
        learner.start(etcd.add("cp2", learner.peer_url, **at)["initial_cluster"])
        eventually(lambda: [m["healthy"] for m in etcd.list(**at)["members"]] == [True, True])
        learner.kill()
        with pytest.raises(CommandExecutionError, match=r"cp2 does not answer \(connection ref"):
            etcd.promote("cp2", timeout=BRIEFLY, **at)
        assert cluster["cp1"].members() == {"cp1": "voter", "cp2": "learner"}
        with pytest.raises(CommandExecutionError, match="cp1 is the last voter"):
            etcd.remove("cp1", **at)

        learner.start()
        assert etcd.promote(learner.peer_url, **at) == {"promoted": "cp2"}
        learner.wait_until_serving()


def test_only_if_dead_spares_a_healthy_member(states, three):
    result = states.etcd_member.absent(name="cp1", only_if_dead=True, **three.arguments())
    assert "it is healthy now" in failure(result)
    assert "cp1" in three["cp10"].members()


def test_the_kubeadm_recipe_in_the_manual(modules, three, file_roots, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/modules.md").read_text()
    recipe = manual.split("```yaml\n")[-1].split("```")[0]
    here = {
        "https://127.0.0.1:2379": three["cp10"].url,
        "/etc/kubernetes/pki/etcd/ca.crt": three.tls["ca_bundle"],
        "/etc/kubernetes/pki/etcd/healthcheck-client.crt": three.tls["cert"],
        "/etc/kubernetes/pki/etcd/healthcheck-client.key": three.tls["key"],
        "/var/backups/etcd": str(tmp_path),
    }
    for theirs, ours in here.items():
        assert theirs in recipe
        recipe = recipe.replace(theirs, ours)
    Path(file_roots["base"][0], "replace-cp1.sls").write_text(recipe)
    saving, removing = modules.state.sls("replace-cp1", test=True)
    assert (saving.result, removing.result, removing.changes["removed"]) == (None, None, "cp1")


@pytest.fixture(scope="module")
def relayed_cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("etcd"), NEW, ["cp1"])
    with Relay(cluster["cp1"]) as relay, cluster:
        yield cluster, relay, relay.tamper


@pytest.fixture
def relayed(relayed_cluster):
    """A cluster of one, and the relay that is its advertised client URL."""
    cluster, relay, honest = relayed_cluster
    relay.tamper = honest
    return cluster, relay


@pytest.mark.parametrize("applied", [True, False])
@pytest.mark.parametrize("answer", [None, (503, b'{"message": "etcdserver: server stopped"}')])
def test_membership_is_read_again_after_an_unclear_answer(states, relayed, answer, applied):
    cluster, relay = relayed
    calls = []

    def garble_each_first_change(path, forward):
        if not path.endswith(("/add", "/remove")):
            return forward()
        calls.append(path.rpartition("/")[2])
        if calls.count(calls[-1]) > 1:
            return forward()
        if applied:
            forward()
        return answer

    relay.tamper = garble_each_first_change
    url, at = f"http://127.0.0.1:{free_port()}", cluster.arguments()
    added = states.etcd_member.present(name="cp2", peer_url=url, learner=True, **at)
    assert (added.result, added.changes["added"]) == (True, "cp2")
    removed = states.etcd_member.absent(name=url, **at)
    assert (removed.result, list(removed.changes)) == (True, ["removed"])
    assert calls == (["add", "remove"] if applied else ["add", "add", "remove", "remove"])
    assert cluster["cp1"].members() == {"cp1": "voter"}


def test_a_change_that_is_never_answered_is_not_called_harmless(states, relayed):
    cluster, relay = relayed
    relay.tamper = lambda path, forward: None if path.endswith("/add") else forward()
    join = {"name": "cp2", "peer_url": cluster["cp2"].peer_url, **cluster.arguments()}
    result = states.etcd_member.present(timeout=BRIEFLY, **join)
    assert "may still take effect" in failure(result)
    assert result.changes == {}


def test_an_etcd_without_learners_is_refused(states, relayed):
    cluster, relay = relayed

    def pose_as_3_3(path, forward):
        status, body = forward()
        return status, body.replace(NEW.encode(), b"3.3.25")

    relay.tamper = pose_as_3_3
    join = {"name": "cp2", "peer_url": cluster["cp2"].peer_url, **cluster.arguments()}
    assert "3.3.25, which has no learners" in failure(states.etcd_member.present(**join))
    assert cluster["cp1"].members() == {"cp1": "voter"}


def test_old_snapshots_are_pruned_only_after_a_new_one_is_saved(states, modules, three, tmp_path):
    directory = tmp_path / "snapshots"
    wanted = {"name": str(directory), "keep": 2, **three.arguments()}
    assert states.etcd_member.snapshot_saved(test=True, **wanted).result is None
    assert not directory.exists()

    foreign = modules.etcd_member.snapshot(str(directory / "etcd-mine.db"), **three.arguments())
    runs = [states.etcd_member.snapshot_saved(label=label, **wanted) for label in ("z", "", "a")]
    first, *kept = [run.changes["path"] for run in runs]
    assert [run.changes["pruned"] for run in runs] == [[], [], [first]]
    assert snapshot.verify(kept[-1]) == runs[-1].changes["sha256"]

    wanted |= {"keep": 1, "timeout": 1, "endpoints": [f"https://127.0.0.1:{free_port()}"]}
    failure(states.etcd_member.snapshot_saved(**wanted))
    assert set(directory.iterdir()) == {Path(path) for path in (*kept, foreign["path"])}


@pytest.mark.parametrize(
    ("state", "arguments", "message"),
    [
        ("absent", {"only_if_dead": "no"}, "only_if_dead must be true or false"),
        ("absent", {"endpoints": "https://127.0.0.1:1"}, "endpoints must be a list"),
        ("absent", {"endpoints": None}, "endpoints is required"),
        ("absent", {"timeout": "1m"}, "timeout must be a number"),
        ("absent", {"cert": "/no/such.crt"}, "cert: '/no/such.crt' is not a file"),
        ("present", {"peer_url": "127.0.0.1:1"}, "peer_url: '127.0.0.1:1' is not a URL"),
        ("present", {"peer_url": "http://127.0.0.1:1", "name": "a,b"}, "name must hold no"),
        ("dispensable", {"name": "cp"}, "cp is not a member; the members are cp1, cp10, cp11"),
        ("healthy", {"ignore": "cp1"}, "ignore must be a list"),
        ("snapshot_saved", {"name": "relative"}, "name must be an absolute path"),
        ("snapshot_saved", {"keep": 0}, "keep must be a whole number"),
        ("snapshot_saved", {"label": "../x"}, "label takes"),
    ],
)
def test_bad_arguments_fail_even_a_dry_run(states, three, tmp_path, state, arguments, message):
    name = str(tmp_path) if state == "snapshot_saved" else "cp1"
    arguments = {"name": name, **three.arguments(), **arguments}
    result = getattr(states.etcd_member, state)(test=True, **arguments)
    assert result.result is False
    assert message in result.comment


def test_a_misspelt_safeguard_is_not_ignored(states, three):
    with pytest.raises(SaltInvocationError, match="'only_if_daed' is an invalid keyword"):
        states.etcd_member.absent(name="cp1", only_if_daed=True, **three.arguments())


def test_a_number_is_not_guessed_to_be_an_id(modules, three):
    with pytest.raises(SaltInvocationError, match="name must be text"):
        modules.etcd_member.remove(83, **three.arguments())


@pytest.mark.parametrize("version", [OLD, NEW])
def test_any_minion_id_can_name_a_member(states, tmp_path, version):
    name = config_nodes.minion_id("nodes", "é_a+b@c:d-e.f")
    with Cluster(tmp_path, version, ["cp1"]) as cluster:
        join = {"name": name, "peer_url": cluster[name].peer_url, **cluster.arguments("cp1")}
        cluster[name].start(
            states.etcd_member.present(learner=True, **join).changes["initial_cluster"]
        )
        assert states.etcd_member.present(**join).changes == {"promoted": name}
