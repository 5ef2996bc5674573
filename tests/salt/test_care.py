"""The schedule that `saltern setup` writes, in a real master with two clusters' stand-in hosts."""

import contextlib
import itertools
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import salt.config
import salt.utils.event
import yaml

from saltern import config
from saltern.backup import catalog
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet
from saltern_cli.main import main
from tests.support.clusters import lab_pillar
from tests.support.salt_site import Fleets
from tests.support.world import World

CHECKOUT = Path(__file__).parents[2]
PATIENCE = 180
NUMBERS = itertools.count()
SHORT_LIVED = {"days": 20, "renew_days": 5}


class Site:
    """Cluster lab is in `pillar_roots`, and cluster next in a branch of a git pillar."""

    def __init__(self, factories, directory, name):
        self.directory = directory
        self._write_pillar(directory / "pillar", "base", "lab")
        self._write_pillar(repository := directory / "repository", "staging", "next")
        git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init", "-b", "staging"], ["add", "."], ["commit", "-m", "."]):
            subprocess.run([*git, *command], check=True, capture_output=True)
        stand_ins = {"directory": str(directory), "checkout": str(CHECKOUT)}
        self.master = factories.salt_master_daemon(
            name,
            overrides={
                "pillar_roots": {"base": [str(directory / "pillar")]},
                "pillar_dirs": [str(Path(__file__).with_name("stand_ins"))],
                "ext_pillar": [
                    {"git": [f"staging file://{repository}"]},
                    {"stand_in_hosts": stand_ins},
                ],
                "git_pillar_provider": "gitpython",
                "saltern_record_dir": str(directory / "records"),
                "schedule": {"own": {"function": "test.arg", "hours": 1, "run_on_start": True}},
                "schedule_returner": "rawfile_json",
                "rawfile_json.filename": str(directory / "returns"),
                "enable_fqdns_grains": False,
                "worker_threads": 3,
            },
        )
        assert main(["setup", "--config-dir", self.master.config_dir]) == 0
        self.opts = salt.config.master_config(self.master.config_file)
        self.stores = self._bootstrap("lab", "next")

    @staticmethod
    def _pillar(name):
        """The clusters share no host."""
        nodes = {f"{name}-{node}": it for node, it in lab_pillar()["nodes"].items()}
        return {**lab_pillar(), "name": name, "nodes": nodes}

    def _write_pillar(self, root, environment, name):
        root.mkdir()
        (root / "top.sls").write_text(yaml.safe_dump({environment: {"care*": ["cluster"]}}))
        (root / "cluster.sls").write_text(yaml.safe_dump({"saltern": self._pillar(name)}))

    def _bootstrap(self, *names):
        """With no snapshots, and with certificates that the stored pillar makes due."""
        pillars = (config.load(self._pillar(it) | {"certificates": SHORT_LIVED}) for it in names)
        worlds = [World(self.directory, pillar) for pillar in pillars]
        for world in worlds:
            world.run("bootstrap")
            shutil.rmtree(world.store.snapshots, ignore_errors=True)
        fleets = Fleets([world.fleet for world in worlds])
        (self.directory / "fleet.pickle").write_bytes(pickle.dumps(fleets))
        return {world.pillar.name: world.store for world in worlds}

    def configure(self, **options):
        Path(self.master.config_dir, "master.d/zzz.conf").write_text(yaml.safe_dump(options))

    @contextlib.contextmanager
    def running(self):
        (self.directory / "returns").write_text("")
        Path(self.opts["log_file"]).parent.mkdir(parents=True, exist_ok=True)
        Path(self.opts["log_file"]).write_text("")
        with self.master.started(start_timeout=PATIENCE):
            yield

    def returned(self, job):
        def first():
            for line in (self.directory / "returns").read_text().split("\n")[:-1]:
                if (found := json.loads(line))["schedule"] == job:
                    return found["return"]
            raise NotYet(self.errors())

        return until(Deadline(PATIENCE), job, first)

    def cared(self):
        jobs = self.returned("saltern-care")["jobs"]
        return [(it["cluster"], it["flow"], it["error"] or it["outcome"]) for it in jobs]

    def errors(self):
        lines = Path(self.opts["log_file"]).read_text().splitlines()
        return [line for line in lines if "[ERROR" in line and "saltern" in line.lower()]

    def salt_run(self, *words):
        command = [Path(sys.executable).with_name("salt-run"), "-c", self.master.config_dir, *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout

    def on_disk(self):
        return {it: it.stat().st_mtime_ns for it in (self.directory / "records").rglob("*")}


@pytest.fixture
def site(salt_factories, tmp_path):
    return Site(salt_factories, tmp_path, f"care-{next(NUMBERS)}")


def test_every_cluster_gets_what_it_is_due_once_however_often_the_master_starts(site):
    with site.running():
        assert site.cared() == [
            (name, job, "complete") for job in ("snapshot", "renew") for name in ("lab", "next")
        ]
        assert site.returned("own") is not None
    for name, environment in (("lab", "base"), ("next", "staging")):
        assert len(catalog.newest_first(site.stores[name].snapshots)) == 1
        last = [*site.stores[name].history().values()][-1]
        assert (last["flow"], last["cluster"], last["pillarenv"]) == ("renew", name, environment)

    before = site.on_disk()
    with site.running():
        assert site.cared() == []
        assert site.salt_run("saltern.care", "test=True") == "Nothing is due.\n"
    assert (site.on_disk(), site.errors()) == (before, [])


def test_jobs_that_a_site_scheduled_by_hand_do_not_clash(site):
    when = {"hours": 6, "run_on_start": True, "kwargs": {"pillarenv": "base"}}
    by_hand = {
        f"saltern-{it}": {"function": f"saltern.{it}", **when} for it in ("snapshot", "renew")
    }
    site.configure(schedule=by_hand)
    with site.running():
        assert site.cared() == [("next", "snapshot", "complete"), ("next", "renew", "complete")]
        assert [site.returned(job)["retcode"] for job in by_hand] == [0, 0]
    assert site.errors() == []


def test_a_failure_is_logged_and_fired_and_so_is_a_job_that_master_d_hides(site):
    (site.stores["lab"].directory / "keyring.json").unlink()
    often = {"saltern-care": {"function": "saltern.care", "seconds": 2}}
    site.configure(schedule=often, saltern_care={"renew": False})
    main_file = Path(site.master.config_file)
    options = yaml.safe_load(main_file.read_text())
    options["schedule"]["added-later"] = options["schedule"]["own"]
    main_file.write_text(yaml.safe_dump(options))
    with site.running(), salt.utils.event.get_master_event(site.opts, site.opts["sock_dir"]) as bus:
        event = bus.get_event(PATIENCE, "saltern/lab/*/failed", match_type="fnmatch")
        assert site.cared()[1:] == [("next", "snapshot", "complete")]
    assert (event["flow"], event["outcome"]) == ("snapshot", "refused")
    assert "keyring.json" in event["error"]
    logged = "\n".join(site.errors())
    assert "saltern.snapshot failed for cluster lab: Refused" in logged
    assert "does not run added-later" in logged
