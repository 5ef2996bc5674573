"""Real Salt with this checkout's modules: in this process (cheap), or as daemons on loopback."""

import functools
import importlib
import shutil
from pathlib import Path

import pytest
from saltfactories.utils.functional import Loaders

import saltern_library
from tests.support.salt_site import without_entry_point

CHECKOUT = Path(__file__).parents[2]
SYNCED_TREES = ("_modules", "_states", "_utils")


@pytest.fixture(scope="session")
def salt_factories_config(tmp_path_factory):
    """Keep the daemons' files apart from those of any other run, and stop them promptly."""
    return {"root_dir": tmp_path_factory.mktemp("salt"), "slow_stop": False}


@pytest.fixture(scope="session")
def file_roots(tmp_path_factory):
    """The masterless minion's. Tests may add SLS files to the first directory."""
    root = tmp_path_factory.mktemp("file-root")
    for tree in SYNCED_TREES:
        shutil.copytree(CHECKOUT / tree, root / tree, ignore=shutil.ignore_patterns("__pycache__"))
    return {"base": [str(root), str(CHECKOUT / "salt")]}


@pytest.fixture(scope="session")
def not_installed(tmp_path_factory):
    """The environment of a daemon that must not find Saltern through its entry point."""
    return without_entry_point(tmp_path_factory.mktemp("shadow"))


@pytest.fixture(scope="session")
def masterless(salt_factories, file_roots):
    """A minion that is never started; `masterless.salt_call_cli()` runs `salt-call` as it."""
    return salt_factories.salt_minion_daemon(
        "masterless",
        overrides={
            "file_client": "local",
            "file_roots": file_roots,
            "module_dirs": [str(CHECKOUT)],
            "enable_fqdns_grains": False,
        },
    )


@pytest.fixture(scope="session")
def loaders(masterless):
    return Loaders(masterless.config.copy())


@pytest.fixture
def modules(loaders):
    """Execution modules in this process: `modules.wait_for.port("127.0.0.1:80")`."""
    yield loaders.modules
    loaders.reset_state()


@pytest.fixture
def states(loaders):
    """States, through `state.single`: `states.wait_for.port(name=..., test=True).result`."""
    yield loaders.states
    loaders.reset_state()


@pytest.fixture(scope="session")
def pillar_roots(tmp_path_factory):
    """The master's two pillar environments, both empty."""
    return {name: tmp_path_factory.mktemp(f"pillar-{name}") for name in ("base", "second")}


@pytest.fixture(scope="session")
def records(tmp_path_factory):
    """Where the master keeps its clusters' records."""
    return tmp_path_factory.mktemp("master") / "records"


@pytest.fixture(scope="session")
def master(salt_factories, tmp_path_factory, pillar_roots, records, not_installed):
    """It runs Saltern from this checkout, configured as the manual says."""
    daemon = salt_factories.salt_master_daemon(
        "master",
        overrides={
            "file_roots": {name: [str(tmp_path_factory.mktemp(name))] for name in ("base", "prod")},
            "fileserver_backend": ["roots", "saltern"],
            "module_dirs": [str(CHECKOUT)],
            "enable_fqdns_grains": False,
            "pillar_roots": {name: [str(root)] for name, root in pillar_roots.items()},
            "pillar_dirs": [str(CHECKOUT / "_pillar")],
            "ext_pillar": [{"saltern_node": {}}],
            "saltern_record_dir": str(records),
            "open_mode": True,
            "worker_threads": 3,
        },
    )
    daemon.environ.update(not_installed)
    with daemon.started(start_timeout=180):
        yield daemon


@pytest.fixture(scope="session")
def minion(master, not_installed):
    """A minion of `master` that got Saltern as users' minions do, by a sync."""
    daemon = master.salt_minion_daemon("minion", overrides={"enable_fqdns_grains": False})
    daemon.environ.update(not_installed)
    with daemon.started(start_timeout=180):
        synced = master.salt_cli(timeout=120).run("saltutil.sync_all", minion_tgt=daemon.id)
        assert synced.returncode == 0, synced
        yield daemon


@pytest.fixture(scope="session")
def fleet_class():
    saltern_library.use_beside(str(CHECKOUT / "_states" / "saltern_flow.py"), master=True)
    return importlib.import_module("saltern_master.fleet").SaltFleet


@pytest.fixture(scope="session")
def salt_fleet(master, fleet_class):
    """Makes the flows' own client of `master`: `salt_fleet(silence=10).call(...)`."""
    return functools.partial(fleet_class, master.config_file)
