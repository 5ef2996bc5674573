"""The client and the survey, against real etcd."""

import json
import socket

import pytest

from saltern.common.errors import InvalidInput, Refused
from saltern.node.etcd import safety
from saltern.node.etcd.client import Connection, Unreachable, is_url
from saltern.node.etcd.survey import survey
from saltern.node.etcd.watch import Watch
from tests.support.certificates import Authority
from tests.support.etcd import NEW, OLD, Cluster, Relay, eventually, free_port
from tests.support.servers import answer, serve

AMPLE = 20


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("etcd"), OLD, ["a"], tls=True) as cluster:
        yield cluster


def test_a_survey_agrees_with_etcdctl_and_ignores_proxies(secure, monkeypatch):
    for variable in ("https_proxy", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(variable, f"http://127.0.0.1:{free_port()}")
    for variable in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    seen = survey(secure.connection(), AMPLE)
    status, (member,) = secure["a"].status(), seen.members
    assert seen.cluster_id == f"{status['header']['cluster_id']:x}"
    assert seen.leader == member.id == f"{status['leader']:x}"
    assert (member.healthy, member.problem, member.version) == (True, "", OLD)
    assert (member.raft_index, member.db_size) == (status["raftIndex"], status["dbSize"])


def test_each_endpoint_has_its_cause():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        silent, closed = (f"http://127.0.0.1:{p}" for p in (mute.getsockname()[1], free_port()))
        with pytest.raises(Unreachable) as failure:
            survey(Connection([silent, closed]), 1)
    assert f"{silent}: timed out after 1 s\n  {closed}: connection refused" in str(failure.value)


HEADER = {"header": {"cluster_id": "1"}}


@pytest.mark.parametrize(
    "reply",
    [
        {"members": [1], **HEADER},
        {"members": {"ID": "1"}, **HEADER},
        {"members": [{"ID": "one"}], **HEADER},
        {"members": [{"ID": "1", "name": 7}], **HEADER},
        {"members": [{"ID": "1", "clientURLs": "http://"}], **HEADER},
        {"members": [{"ID": "1"}], "header": []},
        {"members": [{"ID": "1"}], "header": {"cluster_id": None}},
    ],
)
def test_another_servers_json_is_not_taken_for_etcds(reply):
    with (
        serve(answer(body=json.dumps(reply))) as server,
        pytest.raises(Unreachable, match="the answer is not etcd's"),
    ):
        survey(Connection([server.url]), 5)


@pytest.mark.parametrize("reply", [{"members": [{}], **HEADER}, {"members": [{"ID": "1"}]}])
def test_a_list_without_ids_lists_no_members(reply):
    with (
        serve(answer(body=json.dumps(reply))) as server,
        pytest.raises(Unreachable, match="lists no members"),
    ):
        survey(Connection([server.url]), 5)


def test_an_untrusted_server_is_not_waited_for(secure, tmp_path):
    connection = Connection(**secure.arguments() | {"ca_bundle": Authority(tmp_path, "other").cert})
    with pytest.raises(Unreachable, match="its certificate is not accepted: unable to get local"):
        Watch(connection, AMPLE).until("anything", lambda seen: seen)


def test_a_missing_client_certificate_is_named(secure):
    connection = Connection([secure["a"].url], secure.tls["ca_bundle"])
    with pytest.raises(Unreachable, match="want another client certificate"):
        survey(connection, AMPLE)


def test_a_key_that_does_not_fit_is_reported_before_any_call(secure, tmp_path):
    with pytest.raises(InvalidInput, match="cert: cannot load"):
        Connection(**secure.arguments() | {"key": Authority(tmp_path).issue("other").key})


def test_only_urls_that_etcd_takes_are_urls():
    assert all(map(is_url, ["http://a:1", "https://[::1]:2379", "https://a.example:2379"]))
    wrong = ["a:1", "http://a", "http://a:x", "http://a:1/v3", "ftp://a:1", "http://u@a:1", 2379]
    assert not any(map(is_url, wrong))


def test_endpoints_of_two_clusters_are_an_error(secure, tmp_path):
    with Cluster(tmp_path, NEW, ["b"]) as other:
        both = secure.connection().also([other["b"].url])
        with pytest.raises(InvalidInput, match="different etcd clusters"):
            survey(both, AMPLE)


def test_a_member_is_not_credited_with_the_health_of_another(tmp_path):
    cluster = Cluster(tmp_path, NEW, ["a", "b"])
    cluster["b"].advertised_url = cluster["a"].url
    with cluster:
        a, b = (seen := survey(cluster.connection(), AMPLE)).members
    assert (a.healthy, b.healthy, b.reachable) == (True, False, False)
    assert f"is answered by member {a.id}" in b.problem
    with pytest.raises(Refused, match=f"cannot be told from here: .* answered by member {a.id}"):
        safety.plan_absent(seen, "b", only_if_dead=True)


def test_the_list_of_a_member_without_quorum_gives_way(tmp_path):
    cluster = Cluster(tmp_path, NEW, ["a"])

    def cut_off_and_stale(path, forward):
        if path.endswith("kv/range"):
            return 503, b'{"message": "etcdserver: request timed out"}'
        reply = json.loads(forward()[1])
        reply["members"].append({"ID": "1", "name": "long-gone"})
        return 200, json.dumps(reply).encode()

    with cluster, Relay(cluster["a"]) as stale:
        stale.tamper = cut_off_and_stale
        for endpoints in ([stale.url], [stale.url, cluster["a"].url]):
            assert [m.name for m in survey(Connection(endpoints), AMPLE).members] == ["a"]


@pytest.mark.parametrize("version", [OLD, NEW])
def test_health_under_alarms(tmp_path, version):
    with Cluster(tmp_path, version, ["a"]) as cluster:
        a, b, connection = cluster["a"], cluster["b"], cluster.connection()
        a.ctl("member", "add", "b", "--learner", f"--peer-urls={b.peer_url}")
        b.start(f"a={a.peer_url},b={b.peer_url}")
        eventually(lambda: all(m.healthy for m in survey(connection).members))

        def raise_alarm(alarm):
            body = {"action": "ACTIVATE", "memberID": str(a.status()["leader"]), "alarm": alarm}
            connection.call(a.url, "maintenance/alarm", body, AMPLE)

        raise_alarm("NOSPACE")
        eventually(lambda: b.status().get("errors"))
        seen = survey(connection, AMPLE)
        assert (seen.alarms, [m.healthy for m in seen.members]) == (("NOSPACE",), [True, True])

        raise_alarm("CORRUPT")
        assert survey(connection, AMPLE).members[0].problem == "has a CORRUPT alarm"


def test_user_authentication_does_not_make_a_voter_look_dead(tmp_path):
    with Cluster(tmp_path, OLD, ["a"]) as cluster:
        cluster["a"].ctl("user", "add", "root:throwaway")
        cluster["a"].ctl("auth", "enable")
        assert survey(cluster.connection(), AMPLE).members[0].healthy
