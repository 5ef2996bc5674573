"""The mirror's files have upstream's names and formats."""

import hashlib
import subprocess
import tarfile

import pytest

from saltern_lab import mirror


@pytest.fixture
def programs(tmp_path):
    directory = tmp_path / "programs"
    directory.mkdir()
    (directory / "tool").write_bytes(b"machine code")
    (directory / "tool").chmod(0o755)
    return directory


def test_everything_that_is_served_is_pinned(tmp_path, programs):
    root = tmp_path / "mirror"
    for add in (
        mirror.add_kubernetes,
        mirror.add_etcd,
        mirror.add_cni_plugins,
        mirror.add_containerd,
    ):
        add(root, "1.2.3", "arm64", programs)
    mirror.add_runc(root, "1.2.3", "arm64", programs / "tool")
    served = [it for it in root.rglob("*") if it.is_file() and "sha256" not in it.name.lower()]
    assert len(served) == 5
    assert mirror.checksums(root) == {
        str(it.relative_to(root)): hashlib.sha256(it.read_bytes()).hexdigest() for it in served
    }


def test_a_kubernetes_checksum_is_a_bare_digest(tmp_path, programs):
    mirror.add_kubernetes(tmp_path, "1.2.3", "arm64", programs)
    directory = tmp_path / "dl.k8s.io/release/v1.2.3/bin/linux/arm64"
    assert (directory / "tool").read_bytes() == b"machine code"
    assert (directory / "tool.sha256").read_text() == hashlib.sha256(b"machine code").hexdigest()


@pytest.mark.parametrize(
    ("add", "project", "archive", "checksums", "member"),
    [
        (
            mirror.add_etcd,
            "etcd-io/etcd",
            "etcd-v1.2.3-linux-arm64.tar.gz",
            "SHA256SUMS",
            "etcd-v1.2.3-linux-arm64/tool",
        ),
        (
            mirror.add_cni_plugins,
            "containernetworking/plugins",
            "cni-plugins-linux-arm64-v1.2.3.tgz",
            "cni-plugins-linux-arm64-v1.2.3.tgz.sha256",
            "./tool",
        ),
        (
            mirror.add_containerd,
            "containerd/containerd",
            "containerd-1.2.3-linux-arm64.tar.gz",
            "containerd-1.2.3-linux-arm64.tar.gz.sha256sum",
            "bin/tool",
        ),
    ],
)
def test_archives_pass_sha256sum(tmp_path, programs, add, project, archive, checksums, member):
    add(tmp_path, "1.2.3", "arm64", programs)
    directory = tmp_path / "github.com" / project / "releases/download/v1.2.3"
    subprocess.run(["sha256sum", "--check", "--strict", checksums], cwd=directory, check=True)
    with tarfile.open(directory / archive) as tar:
        assert tar.getmember(member).mode == 0o755


def test_runc_passes_sha256sum(tmp_path, programs):
    mirror.add_runc(tmp_path, "1.2.3", "arm64", programs / "tool")
    directory = tmp_path / "github.com/opencontainers/runc/releases/download/v1.2.3"
    subprocess.run(
        ["sha256sum", "--check", "--strict", "runc.sha256sum"], cwd=directory, check=True
    )
    assert (directory / "runc.arm64").read_bytes() == b"machine code"


def test_publishing_adds_to_what_is_served_and_can_be_repeated(tmp_path, programs):
    mirror.add_kubernetes(tmp_path / "first", "1.2.3", "arm64", programs)
    mirror.add_runc(tmp_path / "second", "1.2.3", "arm64", programs / "tool")
    for name in ("first", "second", "second"):
        mirror.publish(tmp_path / name, tmp_path / "served")
    served = {path.name for path in (tmp_path / "served").rglob("*") if path.is_file()}
    assert served == {"tool", "tool.sha256", "runc.arm64", "runc.sha256sum"}
