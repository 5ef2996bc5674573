"""A real master as a site has it: set up by `saltern setup`, and called by every route.

It takes its eauth grant, its reactor and its nested orchestration from the manual.
"""

import functools
import getpass
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import salt.config
import salt.utils.event
import yaml
from pytestshellutils.utils.ports import get_unused_localhost_port

from saltern.common.deadline import Deadline
from saltern.observe.fleet import Call
from saltern.observe.observation import Observer
from saltern.observe.sync import RetryingFleet
from saltern.plan.actions import Stop
from saltern.record import lock
from saltern_cli.main import main
from tests.support.clusters import lab_pillar, merged
from tests.support.salt_site import site_code, write_site
from tests.support.world import bootstrapped

CHECKOUT = Path(__file__).parents[2]
PATIENCE = 180
CANARY = {"only": ["w1"], "apply": ["os.patches"]}
CALLS = {
    "runner": ("saltern.update", CANARY),
    "orchestration": ("state.orchestrate", {"mods": "saltern.orch.update", "pillar": CANARY}),
}
NODES = {"real": {"address": "192.0.2.23", "roles": ["worker"]}}


def example(heading):
    page = (CHECKOUT / "docs/flows.md").read_text()
    return re.search(rf"```\w+\n((?:#|{{#) {re.escape(heading)}.*?)```", page, re.DOTALL)[1]


def as_list(keywords):
    return [{key: value} for key, value in keywords.items()]


class Site:
    def __init__(self, factories, directory):
        self.directory, self.world = directory, bootstrapped(directory, nodes=NODES)
        self.world.master()
        self._record = shutil.copytree(self.world.records, directory / "pristine")
        (directory / "fleet.pickle").write_bytes(pickle.dumps(self.world.fleet))
        function, keywords = CALLS["orchestration"]
        reaction = {"React": {f"runner.{function}": [{"args": as_list(keywords)}]}}
        nested = {"Nest": {"salt.runner": [{"name": function}, *as_list(keywords)]}}
        # No flow may take the last two for its arguments.
        stored = {"saltern": merged(lab_pillar(), {"nodes": NODES}), "only": ["w2"], "reboot": True}
        for name, content in {
            "base/reactor/patch.sls": example("salt://reactor/patch.sls"),
            "base/reactor/orchestration.sls": yaml.safe_dump(reaction),
            "base/site/canary.sls": example("salt://site/canary.sls"),
            "base/site/orchestration.sls": yaml.safe_dump(nested),
            "pillar/top.sls": "base: {'site*': [cluster]}",
            "pillar/cluster.sls": yaml.safe_dump(stored),
            "prod/top.sls": "",
        }.items():
            self.write(name, content)
        write_site(directory / "prod", "real")

        grant = yaml.safe_load(example("/etc/salt/master.d/auth.conf"))["external_auth"]["pam"]
        reactor = yaml.safe_load(example("/etc/salt/master.d/reactor.conf"))["reactor"]
        stand_ins = {"directory": str(directory), "checkout": str(CHECKOUT)}
        self.api_port = get_unused_localhost_port()
        self.master = factories.salt_master_daemon(
            "site",
            overrides={
                "file_roots": {name: [str(directory / name)] for name in ("base", "prod")},
                "pillar_roots": {"base": [str(directory / "pillar")]},
                "pillar_dirs": [str(Path(__file__).with_name("stand_ins"))],
                "ext_pillar": [{"stand_in_hosts": stand_ins}],
                "saltern_record_dir": str(self.world.records),
                "pillar_cache": True,
                "state_output": "mixed",
                "external_auth": {"sharedsecret": {**grant, "bob": ["@runner"]}},
                "sharedsecret": "secret",
                "reactor": [*reactor, {"site/orchestration": ["salt://reactor/orchestration.sls"]}],
                "netapi_enable_clients": ["runner"],
                "rest_cherrypy": {"host": "127.0.0.1", "port": self.api_port, "disable_ssl": True},
                "enable_fqdns_grains": False,
                "open_mode": True,
                "worker_threads": 3,
            },
        )
        assert main(["setup", "--config-dir", self.master.config_dir]) == 0
        self.opts = salt.config.master_config(self.master.config_file)

    def write(self, name, text):
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(text)

    def reset(self):
        shutil.rmtree(self.world.records)
        shutil.copytree(self._record, self.world.records)
        self.write("played.jsonl", "")

    def played(self):
        return [json.loads(it) for it in (self.directory / "played.jsonl").read_text().splitlines()]

    def bus(self):
        return salt.utils.event.get_master_event(self.opts, self.opts["sock_dir"])

    def salt_run(self, *words, status=0, **environment):
        command = [Path(sys.executable).with_name("salt-run"), "-c", self.master.config_dir, *words]
        ran = subprocess.run(
            command, capture_output=True, text=True, timeout=PATIENCE, env=os.environ | environment
        )
        assert ran.returncode == status, ran.stdout + ran.stderr
        assert "Traceback" not in ran.stdout + ran.stderr
        return ran

    def python(self, script, *arguments):
        """In a process of its own, as a site's script would be."""
        prelude = "import json, sys, salt.config\nopts = salt.config.master_config(sys.argv[1])\n"
        prelude += "function, keywords = json.loads(sys.argv[2])\n"
        command = [sys.executable, "-c", prelude + script, self.master.config_file]
        subprocess.run([*command, json.dumps(arguments)], check=True, timeout=PATIENCE)

    def post(self, user, function, keywords):
        login = {"eauth": "sharedsecret", "username": user, "password": "secret"}
        body = {"client": "runner", "fun": function, **login, **keywords}
        with requests.Session() as session:
            session.trust_env = False
            return session.post(
                f"http://127.0.0.1:{self.api_port}/run", json=body, timeout=PATIENCE
            )


@pytest.fixture(scope="module")
def running(salt_factories, tmp_path_factory):
    site = Site(salt_factories, tmp_path_factory.mktemp("site"))
    api = site.master.salt_api_daemon()
    with site.master.started(start_timeout=PATIENCE), api.started(start_timeout=PATIENCE):
        yield site


@pytest.fixture
def site(running):
    running.reset()
    return running


def words(function, keywords):
    return [function, *(f"{key}={json.dumps(value)}" for key, value in keywords.items())]


def states_in(ran):
    """By ID, in the order in which they ran."""
    [states] = json.loads(ran.stdout)["data"].values()
    return {it["__id__"]: it for it in sorted(states.values(), key=lambda it: it["__run_num__"])}


def command_line(site, form):
    site.salt_run(*words(*CALLS[form]), SUDO_USER="carol")
    return "sudo_carol"


def runner_client(site, form):
    script = "import salt.runner; salt.runner.RunnerClient(opts).cmd(function, kwarg=keywords)"
    site.python(script, *CALLS[form])
    return getpass.getuser()


def eauth(site, form):
    user = "alice" if form == "runner" else "bob"
    login = ("--eauth=sharedsecret", f"--username={user}", "--password=secret")
    site.salt_run(*login, *words(*CALLS[form]))
    return user


def salt_api(site, form):
    user = "alice" if form == "runner" else "bob"
    site.post(user, *CALLS[form]).raise_for_status()
    return user


def reactor(site, form):
    with site.bus() as bus:
        tag = "site/patches/available" if form == "runner" else "site/orchestration"
        bus.fire_event({"id": "w1"}, tag)
    return "Reactor"


def scheduler(site, form):
    """As the master's maintenance process does, without the wait for its next round."""
    script = """
import salt.loader, salt.runner, salt.utils.schedule
opts["schedule"] = {"canary": {"function": function, "kwargs": keywords, "seconds": 3600}}
functions = salt.runner.RunnerClient(opts).functions_dict()
schedule = salt.utils.schedule.Schedule(opts, functions, returners=salt.loader.returners(opts, {}))
schedule.run_job("canary")
"""
    site.python(script, *CALLS[form])
    return getpass.getuser()


def nested(site, form):
    outer = {"only": ["w2"], "saltern": {"name": "the-outer-one"}}
    sls = "site.canary" if form == "runner" else "site.orchestration"
    site.salt_run(*words("state.orchestrate", {"mods": sls, "pillar": outer}), SUDO_USER="carol")
    return "sudo_carol"


@pytest.mark.parametrize("form", CALLS)
@pytest.mark.parametrize(
    "route", [command_line, runner_client, eauth, salt_api, reactor, scheduler, nested]
)
def test_a_canary_touches_its_node_alone(site, route, form):
    with site.bus() as bus:
        user, events, deadline = route(site, form), [], Deadline(PATIENCE)
        while not (events and events[-1]["tag"].endswith("/end")):
            assert deadline.remaining, events
            events += filter(None, [bus.get_event(1, "saltern/", full=True)])
    result = events[-1]["data"]
    assert result["outcome"] == "complete", result["error"]
    assert [it for it in site.played() if it[1].startswith(("apply", "reboot"))] == [
        ["w1", "apply os.patches"]
    ]
    jid, entry = [*site.world.store.history().items()][-1]
    assert (entry["arguments"], entry["user"]) == (CANARY, user)
    kinds = ["start", *["step"] * len(result["steps"]), "end"]
    assert [it["tag"] for it in events] == [f"saltern/lab/{jid}/{kind}" for kind in kinds]


def test_the_grant_is_for_one_flow_and_no_settings(site):
    assert site.post("alice", "saltern.remove", {"target": "w1"}).status_code in (401, 403)
    answer = site.post("alice", "saltern.update", {"saltern": {"api": {"port": 1}}})
    assert "stored pillar alone" in answer.json()["return"][0]["error"]
    assert site.played() == []


def test_a_preview_and_a_refusal_are_data_too(site):
    shown = site.salt_run("saltern.remove", "m1", "replacement=s1", "test=True", "--out=json")
    result = json.loads(shown.stdout)
    assert [*result][:7] == ["format", "cluster", "flow", "outcome", "steps", "warnings", "error"]
    assert (result["flow"], result["outcome"], result["error"]) == ("removal", "planned", None)
    first = {"action": "install", "title": "install s1", "nodes": ["s1"]}
    assert result["steps"][0] == {**first, "result": None, "duration": None}

    result = json.loads(site.salt_run("saltern.reset", "--out=json", status=1).stdout)
    assert (result["cluster"], result["outcome"], result["steps"]) == ("lab", "refused", [])
    assert result["error"].endswith("  salt-run saltern.reset confirm=lab")
    assert "needs a name" in site.salt_run("saltern.update", "w1", status=1).stdout
    assert site.played() == []


@pytest.mark.parametrize("mode", ["mixed", "full"])
def test_a_preview_shows_its_plan_once(site, mode):
    call = words(*CALLS["orchestration"])
    ran = site.salt_run(*call, "test=True", f"--state-output={mode}")
    assert (ran.stdout + ran.stderr).count("Cluster lab. Update w1.") == 1


def test_a_removal_and_its_history_read_as_text(site):
    assert site.salt_run("saltern.remove", "w1", "w2").stdout.startswith("w1 and w2 have left")
    last = site.salt_run("saltern.history").stdout.splitlines()[-1]
    assert re.fullmatch(r"\d{20}  \S+  complete +\S+ +saltern.remove w1,w2", last)
    assert re.search(r"drain w1 +done +\d", site.salt_run("saltern.history", last[:20]).stdout)


def test_status_prints_nothing_but_metrics_for_prometheus(site):
    lines = site.salt_run("saltern.status", "--out=prometheus").stdout.splitlines()
    assert 'saltern_etcd_can_lose{cluster="lab"} 1' in lines
    assert [it for it in lines if not re.fullmatch(r"# \w+ saltern_.*|saltern_\S+ \d+", it)] == []


def test_a_kubeconfig_with_a_key_goes_to_its_file_alone(site, tmp_path):
    asked = ("user=alice", "groups=dev,ops", "days=7", f"output={tmp_path}/alice")
    assert "for alice in dev and ops, until" in site.salt_run("saltern.kubeconfig", *asked).stdout
    key = yaml.safe_load((tmp_path / "alice").read_text())["users"][0]["user"]["client-key-data"]
    cached = (path for path in Path(site.opts["cachedir"]).rglob("*") if path.is_file())
    assert not any(key.encode() in path.read_bytes() for path in cached)
    assert "user=alice" in site.salt_run("saltern.history").stdout.splitlines()[-1]


@pytest.mark.parametrize("job", ["snapshot", "renew"])
def test_a_job_for_a_schedule_fires_an_event_when_it_fails(site, job):
    (site.world.records / "lab" / "keyring.json").unlink()
    shutil.rmtree(site.world.records / ".keys")  # or a node's copy would take its place
    with site.bus() as bus:
        site.salt_run(f"saltern.{job}", status=1)
        event = bus.get_event(PATIENCE, "saltern/lab/*/failed", match_type="fnmatch")
    assert (event["flow"], event["outcome"]) == (job, "refused")
    assert "no recovery key" in event["error"]


def test_the_pillar_is_not_the_cached_one_and_one_that_fails_says_so(site):
    before = (site.directory / "pillar/cluster.sls").read_text()
    run = functools.partial(site.salt_run, "--log-level=quiet")  # Salt's own log quotes the file
    run("saltern.update", "test=True")
    try:
        site.write("pillar/cluster.sls", f"{before}password: hunter2\n{{{{ undefined }}}}")
        for ran in (run("saltern.update", "test=True", status=1), run("saltern.status", status=1)):
            assert "pillar failed to render" in ran.stdout
            assert "hunter2" not in ran.stdout
    finally:
        site.write("pillar/cluster.sls", before)


def test_a_real_minion_in_a_locked_environment_takes_its_steps(site, fleet_class, not_installed):
    locked = {"saltenv": "prod", "lock_saltenv": True, "enable_fqdns_grains": False}
    minion = site.master.salt_minion_daemon("real", overrides=locked)
    minion.environ.update(not_installed)
    fleet = RetryingFleet(fleet_class(site.master.config_file, PATIENCE))

    def answer(function, fresh_pillar=False, **arguments):
        call = Call(function, arguments, fresh_pillar=fresh_pillar)
        return fleet.call({"real": call}, PATIENCE)["real"].value

    with minion.started(start_timeout=PATIENCE):
        assert Observer(fleet).observe(["real"], {}).silent == {}
        fetched = [it for it in Path(minion.config["cachedir"], "files").rglob("*") if it.is_file()]
        assert len(fetched) <= 20
        for token in ("first", "second"):
            site.world.store.save_step({"real": [Stop([token]).for_pillar()]}, token, 1)
            options = {"saltenv": "base", "pillar": {"saltern_step": token}}
            [state] = answer("state.show_low_sls", True, mods="saltern.stopped", **options)
            assert state["__id__"] == f"{token} is stopped"
            assert [it["result"] for it in answer("state.highstate").values()] == [True]
            assert site_code(minion) == [True, True]
            assert Path(minion.config["extension_modules"], "modules/saltern_host.py").exists()


def test_an_orchestration_has_the_steps_in_its_changes(site):
    ran = site.salt_run(*words(*CALLS["orchestration"]), "--out=json")
    state = states_in(ran)["Update the cluster"]
    assert state["changes"]["steps"] == state["saltern"]["steps"]
    assert ["apply", ["w1"]] in [[it["action"], it["nodes"]] for it in state["changes"]["steps"]]


REMOVAL = (CHECKOUT / "salt/saltern/orch/removal.sls").read_text()
PHASES = list(yaml.safe_load(REMOVAL))[1:-1]


def remove_m1(site, sls, *more, status=0):
    arguments = {"mods": sls, "pillar": {"target": "m1"}}
    return site.salt_run(*words("state.orchestrate", arguments), *more, status=status)


def write_flow(site, name, text):
    site.write(f"base/{name}", text)
    shutil.rmtree(Path(site.opts["cachedir"], "file_lists"), ignore_errors=True)


def with_own_state(site, function, *more):
    """The manual's example, with another function in its state."""
    flow = yaml.safe_load(example("salt://site/removal.sls"))
    [own] = flow.keys() - {"include"}
    [arguments] = flow[own].values()
    requisites = [it for it in arguments if it.keys() <= {"require", "require_in"}]
    flow[own] = {function: [*requisites, *more]}
    write_flow(site, "site/removal.sls", yaml.safe_dump(flow))
    return own


@pytest.mark.parametrize("test", [False, True])
def test_each_phase_is_a_state_with_its_own_steps(site, test):
    own = with_own_state(site, "test.succeed_without_changes")
    states = states_in(remove_m1(site, "site.removal", f"test={test}", "--out=json"))
    assert [*states] == ["Plan the removal", *PHASES[:2], own, *PHASES[2:], "Remove a node"]
    *working, check = (states[name] for name in PHASES)
    assert {it["result"] for it in working} == {None if test else True}
    assert (check["result"], check["changes"]) == (True, {})
    steps = [step for it in working for step in it["changes"]["steps"]]
    assert steps == states["Remove a node"]["saltern"]["steps"][:-1]
    assert [it["action"] for it in states["Drain the target"]["changes"]["steps"]] == ["drain"]
    assert (site.played() == []) is test


@pytest.mark.parametrize("failhard", [False, True])
def test_a_failing_state_stops_the_flow_with_the_node_still_a_member(site, failhard):
    own = with_own_state(site, "test.fail_without_changes", {"failhard": failhard})
    states = states_in(remove_m1(site, "site.removal", "--out=json", status=1))
    played = {action for _, action in site.played()}
    assert "drain" in played
    assert not played & {"stop", "delete-node", "etcd-remove"}
    assert not lock.is_held(lock.path_of(site.world.records, "lab"))
    if not failhard:
        error = states["Remove a node"]["saltern"]["error"]
        assert f"stop Kubernetes on m1.\n  {own}: Failure!" in error
        rerun, cancel = re.findall(r"state.orchestrate (\S+)", error)
        assert (rerun, cancel) == ("site.removal", "saltern.orch.removal")
        assert [*site.world.store.history().values()][-1]["outcome"] == "stopped"


def without(name):
    def edit(flow):
        following = [*flow][[*flow].index(name) + 1]
        flow[following]["saltern_flow.phase"][1] = flow.pop(name)["saltern_flow.phase"][1]

    return edit


def swapped(flow):
    one, other = (flow[name]["saltern_flow.phase"][0] for name in PHASES[1:3])
    one["name"], other["name"] = other["name"], one["name"]


EDITS = {
    "no saltern_flow.phase state with the name drain": without("Drain the target"),
    "no saltern_flow.phase state with the name check": lambda flow: [*map(flow.pop, PHASES)],
    "`Drain the target` must require `Take the target out of the cluster`": swapped,
    "`Clean the target` must require": lambda flow: flow[PHASES[3]]["saltern_flow.phase"].pop(),
    "takes no onlyif": lambda flow: flow[PHASES[1]]["saltern_flow.phase"].append(
        {"onlyif": "true"}
    ),
    "`Mine` is not one of its phases": lambda flow: flow.update(Mine={"saltern_flow.phase": []}),
}


@pytest.mark.parametrize("problem", EDITS)
def test_a_missing_or_misplaced_phase_is_refused(site, problem):
    EDITS[problem](flow := yaml.safe_load(REMOVAL))
    write_flow(site, "site/copy.sls", yaml.safe_dump(flow, sort_keys=False))
    before = site.world.on_disk()
    result = states_in(remove_m1(site, "site.copy", "--out=json", status=1))["Remove a node"]
    assert problem in result["saltern"]["error"]
    assert (site.played(), site.world.on_disk()) == ([], before)


def test_a_second_state_runs_and_counts_through_the_runner(site):
    stock = (CHECKOUT / "salt/saltern/orch/defrag.sls").read_text()
    write_flow(site, "saltern/orch/defrag.sls", f"{stock}\nMine:\n  test.fail_without_changes\n")
    try:
        shown = site.salt_run("saltern.defrag", status=1).stdout
    finally:
        (site.directory / "base/saltern/orch/defrag.sls").unlink()
    assert shown.startswith("Cluster lab works")
    assert "Mine: Failure!" in shown
