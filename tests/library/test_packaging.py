"""A wheel, built and installed away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from saltern_lab import master_python

CHECKOUT = Path(__file__).parents[2]
TREES = (
    "_fileserver",
    "_modules",
    "_output",
    "_pillar",
    "_runners",
    "_states",
    "_utils",
    "pillar",
    "salt",
)
INSTALLED_AS = {
    "_utils/saltern": "saltern",
    "cli/saltern_cli": "saltern_cli",
    "lab/saltern_lab": "saltern_lab",
    **{name: f"_saltern_tree/{name}" for name in TREES},
}


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files(directory):
    found = (path for path in directory.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(directory): path for path in found if path.is_file()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("wheel") / "source"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    return shutil.copytree(CHECKOUT, copy, ignore=ignored)


@pytest.fixture(scope="module")
def site(source):
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    run(sys.executable, "-c", build, cwd=source)
    (wheel,) = source.glob("dist/*.whl")
    site = source.with_name("site")
    install = ["pip", "install", "--offline", "--no-cache", "--no-deps", "--target", site, wheel]
    run(sys.executable, "-m", "uv", *install, "--python", sys.executable)
    return site


def test_the_wheel_holds_every_file_and_nothing_else(source, site):
    expected = {
        Path(installed, name): os.access(path, os.X_OK)
        for directory, installed in INSTALLED_AS.items()
        for name, path in files(source / directory).items()
    }
    expected[Path("saltern_library.py")] = False
    packaged = {
        name: os.access(path, os.X_OK)
        for name, path in files(site).items()
        if not name.parts[0].endswith((".dist-info", "bin", ".lock"))
    }
    assert packaged == expected


def test_the_command_works_from_the_wheel(site, tmp_path):
    def saltern(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(site)}
        return run(site / "bin/saltern", *arguments, cwd=tmp_path, env=environment)

    assert "Cluster lab is valid" in saltern("check", site / "saltern_lab/data/cluster.sls")
    shown = saltern("setup", "--dry-run", "--config-dir", tmp_path)
    assert "- saltern\n" in shown
    assert str(CHECKOUT) not in shown


def test_the_lab_gives_its_master_the_same_package_from_a_checkout_and_from_a_wheel(source, site):
    def installed(prefix):
        [packages] = Path(prefix).glob("lib/*/site-packages")
        found = files(packages).items()
        return {name: path.read_bytes() for name, path in found if "-info" not in name.parts[0]}

    script = "from saltern_lab import master_python as it; print(it.__file__); print(it.build())"
    environment = {**os.environ, "PYTHONPATH": str(site)}
    module, from_wheel = run(sys.executable, "-c", script, cwd=site, env=environment).splitlines()
    assert Path(module).is_relative_to(site)
    from_checkout = installed(master_python.build(source))
    assert {Path("pyrage/__init__.py"), Path("saltern/waits.py")} <= from_checkout.keys()
    assert installed(from_wheel) | {Path(".lock"): b""} == from_checkout
    assert os.access(Path(from_wheel, "bin/saltern"), os.X_OK)


def test_salt_finds_the_wheel_through_its_entry_point(site, tmp_path):
    script = """
import os, salt.config, salt.loader
opts = salt.config.apply_master_config({"root_dir": os.getcwd(), "id": "master"})
for function in (
    salt.loader.runner(opts)["saltern.remove"],
    salt.loader.states(opts, {}, salt.loader.utils(opts), {})["saltern_flow.planned"],
    salt.loader.pillars(opts, {})["saltern_node"],
    salt.loader.outputters(opts)["saltern_text"],
    salt.loader.fileserver(opts, ["saltern"])["saltern.envs"],
):
    print(function.__code__.co_filename)
"""
    found = run(sys.executable, "-c", script, cwd=tmp_path, env={"PYTHONPATH": str(site)}).split()
    assert {Path(path).parents[1] for path in found} == {site / "_saltern_tree"}
