"""Setting kubeadm's files aside, in a scratch directory."""

import json
from pathlib import Path

import pytest

from saltern.common import paths
from saltern.node.host import kubeadm, takeover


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


def test_the_cas_keys_are_found_by_the_manifest_that_was_set_aside(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "ASIDE", str(tmp_path / "aside"))
    assert kubeadm.ca_keys_left() == []
    container = {
        "command": ["--client-ca-file=/pki/ca.crt", "--etcd-cafile=/pki/gone.crt"],
        "volumeMounts": [{"name": "pki", "mountPath": "/pki"}],
    }
    volumes = [{"name": "pki", "hostPath": {"path": str(tmp_path)}}]
    (aside := Path(paths.ASIDE + paths.STATIC_PODS)).mkdir(parents=True)
    pod = {"spec": {"containers": [container], "volumes": volumes}}
    (aside / "kube-apiserver.yaml").write_text(json.dumps(pod))
    for name in ("ca.key", "apiserver.key"):
        (tmp_path / name).touch()

    assert kubeadm.ca_keys_left() == [tmp_path / "ca.key"]
