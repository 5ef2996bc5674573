"""Stamps, and the mounts that must go before a node's data does."""

from pathlib import Path

import pytest

from saltern.common import paths
from saltern.common.errors import NewerFormat
from saltern.node.host import facts, pods, stamps


@pytest.fixture
def stamped(tmp_path):
    (tmp_path / "small").write_text("a")
    (tmp_path / "large").write_bytes(bytes(2 << 20))
    files = [str(tmp_path / name) for name in ("small", "large")]
    stamps.write(tmp_path / "stamps", "etcd", stamps.Stamp.of("r1", files))
    return tmp_path


def test_a_stamp_holds_until_it_is_removed(stamped):
    (stamped / "small").write_text("a")
    stamp = stamps.read(stamped / "stamps", "etcd")
    assert (stamp.revision, stamp.drifted()) == ("r1", [])
    for _ in range(2):
        stamps.remove(stamped / "stamps", "etcd")
    assert stamps.read(stamped / "stamps", "etcd") is None


@pytest.mark.parametrize("name", ["small", "large"])
@pytest.mark.parametrize(
    "change",
    [lambda it: it.write_text("b"), lambda it: it.chmod(0o777), lambda it: it.unlink()],
    ids=["content", "mode", "gone"],
)
def test_a_changed_file_is_drift(stamped, name, change):
    change(stamped / name)
    assert stamps.read(stamped / "stamps", "etcd").drifted() == [str(stamped / name)]


@pytest.mark.parametrize("text", ["", "{", "[]", '{"format": "x"}', '{"format": 1, "stamp": {}}'])
def test_an_unreadable_stamp_proves_nothing(tmp_path, text):
    (tmp_path / "etcd").write_text(text)
    assert stamps.read(tmp_path, "etcd") is None


def test_a_stamp_or_owner_file_of_a_later_release_is_refused(tmp_path, monkeypatch):
    (tmp_path / "etcd").write_text('{"format": 2}')
    with pytest.raises(NewerFormat, match="etcd has format 2"):
        stamps.read(tmp_path, "etcd")
    monkeypatch.setattr(paths, "OWNER", str(tmp_path / "etcd"))
    assert "has format 2" in facts.gather({})["too_new"]


def test_a_stamps_digests_are_those_of_its_public_files(tmp_path):
    def files_with(**texts):
        modes = {"unit": "0644", "crt": "0644", "secret": "0600"}
        return {
            str(tmp_path / f"a.{name}"): {"mode": modes[name], "text": text}
            for name, text in texts.items()
        }

    files = files_with(unit="é\n", crt="leaf", secret="hunter2")
    for path, file in files.items():
        Path(path).write_text(file["text"], encoding="utf-8")
        Path(path).chmod(int(file["mode"], 8))
    found = stamps.Stamp.of("r1", files).digests()
    assert (
        found == stamps.digests_of(files) == stamps.digests_of(files_with(unit="é\n", crt="leaf"))
    )
    renewed = stamps.digests_of(files_with(unit="é\n", crt="other"))
    edited = stamps.digests_of(files_with(unit="other", crt="leaf"))
    assert [name for name in found if found[name] != renewed[name]] == ["certificates"]
    assert [name for name in found if found[name] != edited[name]] == ["configuration"]


def mounts(directory, asked, *points):
    table = directory / "mounts"
    lines = (f"tmpfs {directory}/{point} tmpfs rw 0 0\n" for point in points)
    table.write_bytes("".join(lines).encode(errors="surrogateescape"))
    found = pods.mounts_under(str(directory / asked), table)
    return [point.removeprefix(f"{directory}/") for point in found]


def test_mounts_are_listed_deepest_first_without_the_directory_or_its_neighbours(tmp_path):
    found = mounts(tmp_path, "k", "k", "k/a", "k-old/a", "k/a/b", "k/a", "other/k/a")
    assert found == ["k/a/b", "k/a", "k/a"]


def test_mounts_are_found_through_a_symbolic_link(tmp_path):
    (tmp_path / "link").symlink_to("disk")
    assert mounts(tmp_path, "link", "disk/a") == ["disk/a"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [(r"a\040b\134040", r"a b\040"), ("a\xa0b", "a\xa0b"), ("caf\udce9", "caf\udce9")],
    ids=["escapes", "no-break space", "not UTF-8"],
)
def test_a_mount_point_keeps_its_odd_name(tmp_path, written, meant):
    assert mounts(tmp_path, "k", f"k/{written}") == [f"k/{meant}"]
