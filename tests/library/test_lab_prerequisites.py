"""A machine that cannot run the lab is told why."""

import subprocess
import sys
from pathlib import Path

import pytest

from saltern.common.errors import SalternError
from saltern_lab import cgroups, prerequisites, software

HYBRID = """\
tmpfs /sys/fs/cgroup tmpfs rw 0 0
cgroup /sys/fs/cgroup/cpu cgroup rw,cpu 0 0
cgroup2 /sys/fs/cgroup/unified cgroup2 rw 0 0
"""
V2_ONLY = "cgroup2 /sys/fs/cgroup cgroup2 rw,nsdelegate 0 0\n"


@pytest.mark.parametrize(
    ("mounts", "parent"), [(HYBRID, "/sys/fs/cgroup/unified"), (V2_ONLY, "/sys/fs/cgroup")]
)
def test_the_lab_finds_cgroup_v2(tmp_path, mounts, parent):
    (tmp_path / "mounts").write_text(mounts)
    assert cgroups.lab_group(tmp_path / "mounts").path == Path(parent, "saltern-lab")


def test_cgroup_v1_alone_is_refused(tmp_path):
    (tmp_path / "mounts").write_text("cgroup /sys/fs/cgroup/cpu cgroup rw,cpu 0 0\n")
    with pytest.raises(SalternError, match="needs cgroup v2"):
        cgroups.lab_group(tmp_path / "mounts")


def test_an_ordinary_user_is_told_to_use_sudo(monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    with pytest.raises(SalternError, match="needs root"):
        prerequisites.check()


def test_every_problem_is_named_at_once(monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 0)
    monkeypatch.setattr("platform.release", lambda: "5.4.0-150-generic")
    monkeypatch.setattr("shutil.which", lambda name, path: name != "systemd-nspawn")
    with pytest.raises(SalternError) as refusal:
        prerequisites.check()
    assert "apt-get install systemd-container\n" in str(refusal.value)
    assert "Linux 5.14 or later, not 5.4.0-150-generic" in str(refusal.value)


def test_the_package_list_covers_the_programs():
    listed = (Path(__file__).parents[2] / "lab/apt-packages.txt").read_text().split()
    assert set(prerequisites.PACKAGE_OF.values()) <= set(listed)


def test_a_directory_without_images_is_refused(tmp_path):
    with pytest.raises(SalternError, match="not a directory with image archives"):
        software.image_archives(tmp_path)


def test_the_command_names_the_missing_extra():
    script = (
        "import sys; sys.modules['rattler'] = None;"
        "from saltern_cli.main import main; sys.exit(main(['lab', 'up']))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == "The lab needs Saltern's `lab` extra: pip install 'saltern[lab]'\n"
