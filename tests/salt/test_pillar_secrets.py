"""What a real master and minion keep of a step's secrets, also when its flow is killed.

The minion's copy of Saltern keeps its files in a temporary directory, in place of /etc and /var.
"""

import base64
import os
import re
import shutil
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from saltern.engine.executor import Executor
from saltern.observe.fleet import Call
from saltern.plan import actions
from saltern.record import lock
from tests.support.etcd import eventually
from tests.support.world import bootstrapped

CHECKOUT = Path(__file__).parents[2]
PATIENCE = 120
SLS = """\
{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('apiserver', optional=true) %}
{% set spec = dict(node.components.apiserver, folder='ROOT/etc/saltern/apiserver') %}
{{ component.files(spec) }}

What a daemon would restart for:
  test.succeed_with_changes:
    - onchanges:
{{ component.changed(spec) }}

The test lets it go on:
  cmd.run:
    - name: touch ROOT/reached; while test -e ROOT/hold; do sleep 0.1; done
    - timeout: 100
{{ component.stamped(spec) }}
"""
FLOW = """\
import sys
from pathlib import Path
from unittest import mock

import saltern_library

saltern_library.use_beside(sys.argv[1] + "/_states/saltern_flow.py", master=True)
from saltern.engine.executor import Executor
from saltern.plan.actions import Configure
from saltern.record import lock, store
from saltern_master.fleet import SaltFleet

records, fleet = Path(sys.argv[3]), SaltFleet(sys.argv[2], 120)
Configure.sls, no_copies = "files", mock.Mock(call=fleet.call)
executor = Executor(fleet, store.Store(records / "lab"), "base", 1, no_copies, None, print)
with lock.held(lock.path_of(records, "lab"), "a flow"):
    executor.apply({"m1": [Configure("apiserver")]}, 120)
"""


class Site:
    def __init__(self, directory, factories):
        self.world, self.root = bootstrapped(directory / "world"), directory / "host"
        self.root.mkdir()
        files = directory / "files"
        for tree in ("_modules", "_states", "_utils"):
            shutil.copytree(CHECKOUT / tree, files / tree, ignore=shutil.ignore_patterns("*.pyc"))
        places = files / "_utils/saltern/common/paths.py"
        places.write_text(re.sub('"/(etc|var)/', rf'"{self.root}/\1/', places.read_text()))
        (files / "files.sls").write_text(SLS.replace("ROOT", str(self.root)))
        (files / "top.sls").write_text("base: {m1: [files]}")

        held = self.world.store.assignments("m1")
        spec = held.current["apiserver"].spec
        self.files = {f"{self.root}{path}": file for path, file in spec.files.items()}
        moved = replace(spec, files=self.files, identities={})
        self.assign(spec=moved, certificates={})
        self.secret = self.root / "etc/saltern/apiserver/encryption.yaml"
        keyring = self.world.store.keyring()
        self.keys = [keyring.encryption_key, keyring.service_account_key.splitlines()[2]]

        self.master = factories.salt_master_daemon(
            "secrets",
            overrides={
                "file_roots": {"base": [str(files), str(CHECKOUT / "salt")]},
                "pillar_dirs": [str(CHECKOUT / "_pillar")],
                "ext_pillar": [{"saltern_node": {}}],
                "saltern_record_dir": str(self.world.records),
                "pillar_cache": True,
                "enable_fqdns_grains": False,
                "open_mode": True,
                "worker_threads": 3,
            },
        )

    def assign(self, **fields):
        held = self.world.store.assignments("m1")
        current = {**held.current, "apiserver": replace(held.current["apiserver"], **fields)}
        self.world.store.save_assignments("m1", replace(held, current=current))

    def take_step(self, action):
        with (
            mock.patch.object(actions.Configure, "sls", "files"),
            lock.held(lock.path_of(self.world.records, "lab"), "a flow"),
        ):
            no_copies = mock.Mock(call=self.fleet.call)
            executor = Executor(self.fleet, self.world.store, "base", 1, no_copies, None, print)
            executor.apply({"m1": [action]}, PATIENCE)

    def ask(self, function, **arguments):
        call = Call(function, arguments, fresh_pillar=function.startswith("state."))
        return self.fleet.call({"m1": call}, PATIENCE)["m1"].value

    def pillars(self):
        """Compiled anew, and as the minion has it in memory. Both pass through the job cache."""
        unmask = {"unmask": True} if "keys.cache_driver" in self.master.config else {}
        return [self.ask(f"pillar.{name}", **unmask) for name in ("items", "raw")]

    def holding(self, secrets):
        """The files of the master and the minion, with their caches and logs, that have any."""
        daemons = (self.master.config, self.minion.config)
        roots = {Path(it[key]) for it in daemons for key in ("root_dir", "cachedir")}
        found = {path for root in roots for path in root.rglob("*") if path.is_file()}
        assert any(path.name == "return.p" for path in found)
        return [it for it in found if any(each.encode() in _read(it) for each in secrets)]


def _read(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:  # a job that has just ended
        return b""


@pytest.fixture(scope="module")
def site(tmp_path_factory, salt_factories, fleet_class, not_installed):
    site = Site(tmp_path_factory.mktemp("secrets"), salt_factories)
    site.master.environ.update(not_installed)
    with site.master.started(start_timeout=PATIENCE):
        site.minion = site.master.salt_minion_daemon("m1", overrides={"enable_fqdns_grains": False})
        site.minion.environ.update(not_installed)
        with site.minion.started(start_timeout=PATIENCE):
            site.fleet = fleet_class(site.master.config_file, PATIENCE)
            site.ask("saltutil.sync_all", refresh=False)
            site.ask("saltutil.refresh_pillar", wait=True)
            yield site


def assert_written(site):
    for path, file in site.files.items():
        assert Path(path).read_text() == file.text
        assert Path(path).stat().st_mode & 0o777 == int(file.mode, 8)


def assert_not_served(site, pillar):
    served = pillar["saltern_node"]["components"]["apiserver"]
    assert str(site.secret) in served["withheld"]
    assert not any(file["secret"] for file in served["files"].values())


def test_a_step_writes_its_secrets_and_leaves_them_nowhere_else(site):
    site.take_step(actions.Configure("apiserver"))
    assert_written(site)
    assert site.keys[0] in site.secret.read_text()
    assert site.holding(site.keys) == []
    for pillar in site.pillars():
        assert_not_served(site, pillar)
    assert site.holding(site.keys) == []


def test_a_flow_that_is_killed_in_a_step_leaves_no_key(site):
    shutil.rmtree(site.root / "etc", ignore_errors=True)
    (site.root / "reached").unlink(missing_ok=True)
    (site.root / "hold").touch()
    arguments = [CHECKOUT, site.master.config_file, site.world.records]
    with subprocess.Popen([sys.executable, "-c", FLOW, *arguments]) as flow:
        try:
            eventually((site.root / "reached").exists)
            site.ask("saltutil.refresh_pillar", wait=True)
            during = site.pillars()
        finally:
            flow.kill()
    (site.root / "hold").unlink()
    eventually(lambda: not site.ask("saltern_host.jobs"))

    assert_written(site)
    for pillar in during:
        assert pillar["saltern_node"]["components"]["apiserver"]["files"][str(site.secret)]
    assert not any(key in repr([during, site.pillars()]) for key in site.keys)
    assert site.holding(site.keys) == []
    assert site.world.store.step_of("m1")
    site.ask("saltutil.refresh_pillar", wait=True)
    for pillar in site.pillars():
        assert_not_served(site, pillar)


def test_a_piece_of_a_snapshot_is_left_nowhere_else(site):
    data = os.urandom(300).hex().encode()
    piece = base64.b64encode(zlib.compress(data)).decode()
    site.take_step(actions.Receive(0, piece, str(site.root / "restore")))
    assert [path.read_bytes() for path in (site.root / "restore").iterdir()] == [data]
    assert site.holding([piece[:60], data.decode()[:60]]) == []


@pytest.mark.parametrize("mods", [{"mods": "files"}, {}], ids=["apply", "highstate"])
def test_a_stray_run_repairs_public_files_and_leaves_secret_ones(site, mods):
    site.take_step(actions.Configure("apiserver"))
    (site.root / "etc/saltern/apiserver/ca.crt").write_text("edited")
    assert all(state["result"] for state in site.ask("state.apply", **mods).values())
    assert_written(site)


@pytest.mark.parametrize("fault", ["edited", "assigned anew"])
def test_a_stray_run_changes_nothing_where_a_secret_is_due(site, fault):
    site.take_step(actions.Configure("apiserver"))
    if fault == "edited":
        site.secret.write_text("edited")
    else:
        site.assign(revision="of a flow that was killed")
    stamp = site.root / "var/lib/saltern-node/stamps/apiserver"
    before = site.secret.read_text(), stamp.read_text()
    states = site.ask("state.apply", mods="files").values()
    [failed] = [state for state in states if not state["result"]]
    assert "Only a flow can write" in failed["comment"]
    assert not any(state["changes"] for state in states)
    assert (site.secret.read_text(), stamp.read_text()) == before
