"""Whose containerd a host has, by real dpkg-query on a database of the test's own."""

import hashlib

import pytest

from saltern.common import paths
from saltern.node.host import facts, stamps

SHIPPED = "version = 2\n"
ENTRY = """\
Package: {name}
Status: {status}
Maintainer: nobody
Architecture: all
Version: 1
Description: none
{provides}Conffiles:
 {path} {md5}
"""
DEBIAN = {"name": "containerd", "status": "install ok installed", "provides": ""}
DOCKER = {**DEBIAN, "name": "containerd.io", "provides": "Provides: containerd, runc\n"}
REMOVED = {**DOCKER, "status": "deinstall ok config-files"}


@pytest.mark.parametrize(
    ("package", "text", "expected"),
    [
        (None, None, (False, "")),
        (None, "# only a comment\n\n", (False, "")),
        (None, SHIPPED, (True, "")),
        (DEBIAN, SHIPPED, (False, "")),
        (DEBIAN, f"{SHIPPED}root = '/data'\n", (True, "")),
        (DOCKER, SHIPPED, (False, "containerd.io")),
        ({**DOCKER, "status": "hold ok installed"}, None, (False, "containerd.io")),
        (REMOVED, SHIPPED, (False, "")),
    ],
)
def test_whose_containerd_it_is(tmp_path, monkeypatch, package, text, expected):
    config, md5 = tmp_path / "config.toml", hashlib.md5(SHIPPED.encode()).hexdigest()
    if text is not None:
        config.write_text(text)
    (tmp_path / "status").write_text(
        ENTRY.format(**package, path=config, md5=md5) if package else ""
    )
    monkeypatch.setenv("DPKG_ADMINDIR", str(tmp_path))
    monkeypatch.setattr(paths, "CONTAINERD_CONFIG", str(config))
    monkeypatch.setattr(paths, "CONFIG", str(tmp_path))
    seen = facts.gather({"containerd": None})
    assert (seen["foreign_containerd_config"], seen["foreign_containerd_package"]) == expected

    (tmp_path / "containerd").mkdir()
    assert "foreign_containerd_config" not in facts.gather({"containerd": None})


def test_a_stamp_stays_withdrawn_if_the_upgrade_does_not_end(tmp_path):
    stamps.write(tmp_path, "host", stamp := stamps.Stamp.of("1", []))
    with stamps.withdrawn(tmp_path, "host"):
        assert stamps.read(tmp_path, "host") is None
    assert stamps.read(tmp_path, "host") == stamp
    with pytest.raises(SystemExit), stamps.withdrawn(tmp_path, "host"):
        raise SystemExit
    assert stamps.read(tmp_path, "host") is None
