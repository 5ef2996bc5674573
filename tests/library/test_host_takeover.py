"""Setting kubeadm's files aside, in a scratch directory."""

from pathlib import Path

import pytest

from saltern.common import paths
from saltern.node.host import takeover


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_manifest_is_kept_after_a_component_that_had_none(tmp_path, monkeypatch, is_linked):
    real, link = tmp_path / "manifests", tmp_path / "link"
    real.mkdir()
    link.symlink_to(real)
    (real / "kube-apiserver.yaml").write_text("kind: Pod")
    monkeypatch.setattr(paths, "STATIC_PODS", str(link if is_linked else real))
    monkeypatch.setattr(paths, "ASIDE", str(tmp_path / "aside"))

    for name in ("etcd_proxy", "apiserver"):
        takeover.set_aside(name, unit=None, files=[], ports=[], timeout=1)

    assert not list(real.iterdir())
    assert Path(paths.ASIDE + paths.STATIC_PODS, "kube-apiserver.yaml").read_text() == "kind: Pod"
