"""`saltern setup`, judged by Salt's own configuration loader and fileserver."""

import os
import pwd
import re

import pytest
import salt.config
import salt.fileserver
import salt.loader
import yaml

from saltern.common import tree
from saltern_cli.main import main

TREE = tree.root()
CARE = {
    "saltern-care": {"function": "saltern.care", "minutes": 15, "run_on_start": True},
    "saltern-heal": {"function": "saltern.heal", "minutes": 1},
}
BY_HAND = {
    "saltern-snapshot": {"function": "saltern.snapshot", "hours": 6},
    "report": {"function": "jobs.active", "when": ["5:00pm"], "args": ["no"]},
}
OURS = {"saltern_node": {}}


class Master:
    def __init__(self, root, capsys):
        self.root, self._capsys = root, capsys
        self.directory = root / "etc: #salt"
        self.file = self.directory / "master.d/zz-saltern.conf"
        self.configure()

    def configure(self, **options):
        self.write("master", {"id": "boss", "root_dir": str(self.root), **options})

    def write(self, name, content):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))

    def setup(self, *arguments, status=0):
        assert main(["setup", "--config-dir", str(self.directory), *arguments]) == status
        return "".join(self._capsys.readouterr())

    def options(self):
        return salt.config.master_config(str(self.directory / "master"))

    def files(self):
        return {path: path.lstat().st_mtime_ns for path in self.root.rglob("*")}


@pytest.fixture
def master(tmp_path, capsys):
    return Master(tmp_path, capsys)


@pytest.mark.parametrize("saltenv", ["base", "prod"])
def test_minions_are_served_what_nodes_run_in_every_environment(master, saltenv):
    master.configure(file_roots={"base": [], "prod": []})
    master.setup()
    server = salt.fileserver.Fileserver(master.options())
    served = server.file_list({"saltenv": saltenv})
    short_names = {"orch"} if saltenv == "base" else set()
    tops = {"_modules", "_states", "_utils", "saltern", *short_names}
    assert {it.split("/")[0] for it in served} == tops
    assert len([it for it in served if it.startswith("_")]) <= 20
    for name, original in [
        ("_modules/wait_for.py", TREE),
        ("_states/etcd_member.py", TREE),
        ("saltern/orch/removal.sls", TREE / "salt"),
    ]:
        chunk = server.serve_file({"path": name, "saltenv": saltenv, "loc": 0})
        assert chunk["data"] == (original / name).read_bytes()
    for name in ("setup.cfg", "_states/saltern_flow.py", "_utils/saltern/waits.py", "saltern"):
        assert not server.find_file(name, saltenv)["path"]


def test_a_new_master_keeps_salts_defaults_and_gets_a_private_record(master):
    before = master.options()["file_roots"]
    assert "Warning" not in master.setup()
    options = master.options()
    assert options["file_roots"] == before
    assert options["fileserver_backend"] == ["roots", "saltern"]
    assert options["ext_pillar"] == [OURS]
    assert options["schedule"] == CARE
    assert (master.root / "var/lib/saltern").stat().st_mode & 0o777 == 0o700


def test_the_paths_of_an_earlier_setup_go_so_that_the_package_may_move(master):
    old = "/opt/saltstack/salt/extras-3.10/_saltern_tree"
    earlier = {"module_dirs": [old], "file_roots": {"base": ["/srv/salt", f"{old}/salt"]}}
    master.write("master.d/zz-saltern.conf", {**earlier, "ext_pillar": [OURS]})
    master.setup()
    assert "/" not in yaml.safe_dump(yaml.safe_load(master.file.read_text()))
    assert "saltern.remove" in salt.loader.runner(master.options())


def test_the_record_belongs_to_the_masters_user(master):
    user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    master.configure(user=user.pw_name, saltern_record_dir=str(master.root / "record"))
    master.setup()
    assert (master.root / "record").stat().st_uid == user.pw_uid


def test_a_dry_run_and_a_second_run_write_nothing(master):
    before = master.files()
    shown = master.setup("--dry-run")
    assert master.files() == before
    master.setup()
    assert all(line in shown for line in master.file.read_text().splitlines())
    before = master.files()
    assert "already in place" in master.setup()
    assert master.files() == before


@pytest.mark.parametrize("file", ["master", "master.d/own.conf"])
def test_the_users_settings_stay_first_and_follow_their_edits(master, file):
    for name in ("old", "new"):
        own = {
            "file_roots": {"base": [f"/srv/{name}"], name: ["/srv/other"]},
            "fileserver_backend": [name],
            "ext_pillar": [{"cmd_yaml": f"cat '/etc/{name}: #é'"}],
        }
        if file == "master":
            master.configure(**own)
            assert "run `saltern setup` again" in master.setup()
        else:
            master.write(file, own)
            if name == "old":
                assert "Warning" not in master.setup()
        options = master.options()
        assert options["file_roots"] == own["file_roots"]
        assert options["fileserver_backend"] == [name, "saltern"]
        assert options["ext_pillar"] == [*own["ext_pillar"], OURS]


@pytest.mark.parametrize("file", ["master", "master.d/own.conf", "master.d/zzz.conf"])
@pytest.mark.parametrize("own", [{}, BY_HAND, {"saltern-care": {"function": "x", "hours": 1}}])
def test_the_users_own_schedule_stays_as_it_is(master, file, own):
    if file == "master":
        master.configure(schedule=own)
    else:
        master.write(file, {"schedule": own})
    shown = master.setup()
    assert master.options()["schedule"] == CARE | own
    assert ("your schedule had to be copied" in shown) == (file == "master" and bool(own))
    master.configure()
    master.write("master.d/own.conf", {})
    master.write("master.d/zzz.conf", {})
    master.setup()
    assert master.options()["schedule"] == CARE


def test_the_manual_gives_a_plain_checkout_the_same_schedule():
    page = (TREE / "docs/getting-started.md").read_text()
    assert yaml.safe_load(re.search(r"(?s)yaml\n(module_dirs.*?)```", page)[1])["schedule"] == CARE


def test_an_included_schedule_is_refused_until_it_has_our_job(master):
    master.configure(include="late.yaml")
    master.write("late.yaml", {"schedule": BY_HAND})
    printed = master.setup(status=1).partition("again:")[2]
    master.write("late.yaml", {"schedule": BY_HAND | yaml.safe_load(printed)["schedule"]})
    master.setup()
    assert master.options()["schedule"] == BY_HAND | CARE


def test_a_copied_password_is_no_easier_to_read(master):
    (master.directory / "master").chmod(0o640)
    master.setup()
    assert master.file.stat().st_mode & 0o777 == 0o640


def test_an_included_file_is_refused_until_it_has_our_entry(master):
    master.configure(include="late.yaml")
    master.write("late.yaml", {"ext_pillar": [{"cmd_yaml": "true"}]})
    assert "saltern_node" in master.setup(status=1)
    assert not master.file.exists()
    master.write("late.yaml", {"ext_pillar": [{"cmd_yaml": "true"}, OURS]})
    master.setup()
    assert "saltern" in master.options()["fileserver_backend"]


def test_files_with_our_names_are_pointed_out(master):
    clashing = ["orch/removal.sls", "orch/bootstrap/init.sls", "_modules/wait_for.py"]
    for name in [*clashing, "orch/mine.sls", "top.sls"]:
        master.write(f"../srv/{name}", "")
    master.write("master.d/own.conf", {"file_roots": {"base": [f"{master.root}/sr*", str(TREE)]}})
    warnings = [line for line in master.setup().splitlines() if line.startswith("Warning")]
    assert len(warnings) == len(clashing)
    assert all(f"{master.root}/srv/{name}" in "".join(warnings) for name in clashing)


def test_another_copy_that_salt_would_load_is_pointed_out(master):
    master.write("../old/_runners/saltern.py", "")
    master.write("master.d/own.conf", {"module_dirs": [str(master.root / "old"), str(TREE)]})
    assert f"another Saltern, in {master.root}/old," in master.setup()


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("master.d/own.conf", "a: b\n c: d\n", "own.conf: line 2: is not valid YAML"),
        ("master.d/own.conf", "file_roots: {base: /srv}", "file_roots.base must be a list"),
        ("master.d/own.conf", "user: no-such-user", "no account"),
        ("master.d/own.conf", "schedule:\n", "own.conf: schedule is empty"),
        ("master.d/own.conf", "saltern_care: {renwe: no}", "Did you mean 'renew'?"),
        ("master", "schedule: [a]", "schedule must map"),
        ("master", "- a", "is not a YAML mapping"),
        ("master", "default_include: other/*.conf", "default_include"),
    ],
)
def test_a_bad_configuration_is_explained_and_left_alone(master, file, content, cause):
    master.write(file, content)
    before = master.files()
    assert cause in master.setup(status=1)
    assert master.files() == before
