"""Which pillar a flow reads, by Salt's own compiler, and which masters it refuses."""

import importlib
import subprocess

import pytest
import salt.config
import salt.pillar
import yaml

from saltern.common.errors import Refused
from tests.support.clusters import lab_pillar


@pytest.fixture
def pillar(fleet_class):
    return importlib.import_module("saltern_master.pillar")


@pytest.fixture
def options(tmp_path):
    def load(**settings):
        given = {"id": "boss", "root_dir": str(tmp_path), "pillar_roots": {}, **settings}
        (tmp_path / "master").write_text(yaml.safe_dump(given))
        return dict(salt.config.master_config(str(tmp_path / "master")))

    return load


def write_cluster(root, environment, name):
    root.mkdir(exist_ok=True)
    (root / "top.sls").write_text(yaml.safe_dump({environment: {"boss": ["cluster"]}}))
    (root / "cluster.sls").write_text(yaml.safe_dump({"saltern": {**lab_pillar(), "name": name}}))


def test_two_branches_of_a_git_pillar_are_two_clusters(pillar, options, tmp_path):
    repository = tmp_path / "repository"
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for branch, environment in (("master", "base"), ("next", "staging")):
        write_cluster(repository, environment, branch)
        for command in (["init"], ["checkout", "-B", branch], ["add", "."], ["commit", "-m", "."]):
            subprocess.run([*git, *command], check=True, capture_output=True)
    remotes = [f"master file://{repository}", {f"next file://{repository}": [{"env": "staging"}]}]
    opts = options(ext_pillar=[{"git": remotes}], git_pillar_provider="gitpython")
    opts["__role"] = "minion"  # which fetches for itself
    with pytest.raises(Refused, match="base, staging each define a cluster"):
        pillar.cluster(opts, {}, None)
    assert pillar.cluster(opts, {}, "staging").name == "next"


def test_the_pillarenv_can_follow_the_saltenv(pillar, options, tmp_path):
    for name in ("base", "prod"):
        write_cluster(tmp_path / name, name, name)
    roots = {name: [str(tmp_path / name)] for name in ("base", "prod")}
    opts = options(pillar_roots=roots, pillarenv_from_saltenv=True)
    assert pillar.cluster(opts, {}, pillar.environment(opts, None, "prod")).name == "prod"
    assert pillar.cluster(opts, {}, pillar.environment(opts, "base", "prod")).name == "base"


def test_a_master_cluster_is_refused(fleet_class, options):
    connection = importlib.import_module("saltern_master.connection")
    with pytest.raises(Refused, match="master cluster"):
        connection.master({**options(), "cluster_id": "masters"}, 10, "base")


def test_arguments_are_not_guessed_outside_a_state_run(fleet_class):
    with pytest.raises(Refused, match="which arguments its own call gave"):
        importlib.import_module("saltern_master.caller").own_pillar()


def test_the_external_pillar_never_fails_a_minion(options, tmp_path):
    (tmp_path / "records/lab/nodes").mkdir(parents=True)
    (tmp_path / "records/lab/nodes/w1.json").write_text("[]")
    opts = options(ext_pillar=[{"saltern_node": {}}], saltern_record_dir=str(tmp_path / "records"))
    for minion in ("w1", "x" * 300):
        assert salt.pillar.Pillar(opts, {}, minion, "base").compile_pillar() == {}
