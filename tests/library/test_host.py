"""Stamps, and the mounts that must go before a node's data does."""

import pytest

from saltern.host import pods, stamps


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


@pytest.mark.parametrize("text", ["", "{", "[]", '{"format": 2}', '{"format": 1, "stamp": {}}'])
def test_an_unreadable_stamp_proves_nothing(tmp_path, text):
    (tmp_path / "etcd").write_text(text)
    assert stamps.read(tmp_path, "etcd") is None


def mounts(folder, asked, *points):
    table = folder / "mounts"
    lines = (f"tmpfs {folder}/{point} tmpfs rw 0 0\n" for point in points)
    table.write_bytes("".join(lines).encode(errors="surrogateescape"))
    found = pods.mounts_under(str(folder / asked), table)
    return [point.removeprefix(f"{folder}/") for point in found]


def test_mounts_are_listed_deepest_first_without_the_folder_or_its_neighbours(tmp_path):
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
