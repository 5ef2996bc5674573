"""A long-lived process gets the library that lies beside the module that it is loading."""

import modulefinder
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from saltern.common import tree

PRELUDE = """
import sys, time
from pathlib import Path
import saltern_library

def load(adapter):
    saltern_library.use_beside(adapter)
    import saltern.marker
    print(saltern.marker.VALUE)
    return saltern.marker
"""


@pytest.fixture
def run(tmp_path):
    for utils, value in (("tree/_utils", "tree"), ("synced/utils", "synced")):
        package = tmp_path / utils / "saltern"
        package.mkdir(parents=True)
        shutil.copy(tree.root() / "_utils/saltern/__init__.py", package)
        (package / "marker.py").write_text(f"VALUE = {value!r}")
    shutil.copy(tree.root() / "_utils/saltern_library.py", tmp_path)

    def run(script):
        command = [sys.executable, "-c", PRELUDE + script]
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=60).split()

    return run


def test_each_adapter_gets_the_copy_beside_it(run):
    script = 'load("synced/states/a.py"); load("tree/_states/a.py"); load("synced/modules/a.py")'
    assert run(script) == ["synced", "tree", "synced"]


def test_an_unchanged_library_is_loaded_once(run):
    script = 'print(load("synced/states/a.py") is load("synced/modules/b.py"))'
    assert run(script) == ["synced", "synced", "True"]


def test_a_changed_library_is_loaded_again(run):
    script = """
load("synced/states/a.py")
time.sleep(0.05)  # file times are coarser than the clock
Path("synced/utils/saltern/marker.py").write_text("VALUE = 'upgraded'")
load("synced/states/a.py")
"""
    assert run(script) == ["synced", "upgraded"]


def test_an_archive_is_unpacked_once_for_each_version(run, tmp_path):
    script = """
import shutil
for value in ("first", "first", "second"):
    Path("tree/_utils/saltern/marker.py").write_text(f"VALUE = {value!r}")
    if value == "second" or not Path("synced/utils/saltern_node.zip").exists():
        shutil.make_archive("synced/utils/saltern_node", "zip", "tree/_utils")
    load("synced/states/a.py")
"""
    assert run(script) == ["first", "first", "second"]
    assert len(list((tmp_path / "synced/saltern-library").iterdir())) == 1


def test_the_digest_tells_a_synced_copy_from_a_stale_one(tmp_path):
    for kind in ("utils", "modules", "states"):
        shutil.copytree(tree.root() / f"_{kind}", tmp_path / kind)
    (tmp_path / "modules" / "users_own.py").touch()

    def digest():
        script = "import pathlib, saltern.common.tree as it\n"
        script += f"print(it.synced_digest(pathlib.Path('..'), {[*tree.node_adapters()]}))"
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, cwd=tmp_path / "utils", text=True).strip()

    seen = [digest()]
    assert seen == [tree.code_digest()]
    (tmp_path / "utils/saltern/node/host/facts.py").write_text("")
    seen.append(digest())
    (tmp_path / "states/saltern_kube.py").unlink()
    assert len({*seen, digest()}) == 3


def test_nodes_get_all_that_their_modules_import():
    finder = modulefinder.ModuleFinder([str(tree.root() / "_utils")])
    for adapter in tree.node_adapters().values():
        finder.run_script(str(adapter))
    found = {Path(it.__file__) for name, it in finder.modules.items() if name.startswith("saltern")}
    assert found - {tree.root() / "_utils/saltern_library.py"} <= set(tree.node_library().values())
    adapters = {*tree.root().glob("_modules/*.py"), *tree.root().glob("_states/*.py")}
    assert [it.name for it in adapters - {*tree.node_adapters().values()}] == ["saltern_flow.py"]
