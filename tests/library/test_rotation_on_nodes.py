"""What nodes do and check in a rotation."""

import base64
import json
from datetime import datetime, timezone
from pathlib import Path

import pytest

from saltern.common import paths, pki
from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.node.etcd import secrets
from saltern.node.etcd.client import Connection
from saltern.node.host import encryption_keys, keys, volumes
from tests.support.etcd import NEW, Cluster

NOW = datetime.now(timezone.utc)


def test_a_new_tls_key_waits_for_its_certificate(tmp_path):
    path, ca = tmp_path / "client.key", pki.CA.create("ca", NOW, 1)

    def certify(public):
        path.with_suffix(".crt").write_text(ca.issue(pki.Identity("etcd", "x"), public, NOW, 1))

    certify(old := keys.public_key(path))
    new = keys.public_key(path, is_new=True)
    assert old != new == keys.public_key(path) == keys.public_key(path, is_new=True)
    assert (pki.public_key_of(path.read_text()), keys.is_superseded(path)) == (old, False)
    certify(new)
    assert keys.is_superseded(path)
    keys.supersede(path)
    assert (pki.public_key_of(path.read_text()), keys.is_superseded(path)) == (new, False)


def test_a_pod_with_an_old_token_or_without_the_new_ca_is_found(tmp_path):
    old, new = (pki.CA.create(name, NOW, 1).certificate for name in ("old", "new"))

    def token(key_id, subject="system:serviceaccount:a:b"):
        parts = (json.dumps(it).encode() for it in ({"kid": key_id}, {"sub": subject}, {}))
        return ".".join(base64.urlsafe_b64encode(it).decode().rstrip("=") for it in parts)

    pods = {
        "current": ("kube-api-access-x", {"ca.crt": old + new, "token": token("new")}),
        "old-ca": ("kube-api-access-x", {"ca.crt": old, "token": token("new")}),
        "old-token": ("vault", {"vault-token": token("old")}),
        "unrelated": ("own", {"ca.crt": old, "token": token("old", "alice"), "a-token": "x.y"}),
    }
    for pod, (volume, files) in pods.items():
        directory = tmp_path / "pods" / pod / "volumes/kubernetes.io~projected" / volume
        (directory / "..2026").mkdir(parents=True)
        (directory / "..data").symlink_to("..2026")
        for name, text in files.items():
            (directory / "..data" / name).write_text(text)
    assert volumes.outdated(tmp_path, "new", *pki.fingerprints(new)) == ["old-ca", "old-token"]


def test_secrets_under_another_key_are_found_on_every_page(tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "_PAGE", 2)
    with Cluster(tmp_path, NEW, ["m1"]) as etcd:
        for name, key in zip("abcde", ("new", "first", "new", "new-2", "first"), strict=True):
            etcd["m1"].ctl("put", f"/registry/secrets/app/{name}", f"k8s:enc:secretbox:v1:{key}:x")
        etcd["m1"].ctl("put", "/registry/services/app/a", "in clear")
        found = secrets.encrypted_otherwise(Connection([etcd["m1"].url]), "new", Deadline(30))
    assert found == ["app/b", "app/d", "app/e"]


def api_server_files(etcd, *providers):
    flags = {"etcd-servers": etcd["m1"].url, "etcd-keyfile": etcd.tls["key"]}
    flags |= {"etcd-cafile": "/ca", "etcd-certfile": "/cert", "encryption-provider-config": "/keys"}
    rule = {"resources": ["secrets"], "providers": providers}
    return {
        paths.unit("kube-apiserver"): " ".join(f'"--{k}={v}"' for k, v in flags.items()),
        "/keys": json.dumps({"resources": [rule]}),
        "/ca": Path(etcd.tls["ca_bundle"]).read_text(),
        "/cert": Path(etcd.tls["cert"]).read_text(),
    }


def test_an_api_server_loses_only_a_key_that_no_stored_secret_needs(tmp_path, monkeypatch):
    def key(name, secret="a"):
        return {"secretbox": {"keys": [{"name": name, "secret": secret}]}}

    def change_to(*providers):
        encryption_keys.require_unneeded(api_server_files(etcd, *providers), Deadline(30))

    plain = {"identity": {}}
    with Cluster(tmp_path, NEW, ["m1"], tls=True) as etcd:
        etcd["m1"].ctl("put", "/registry/secrets/app/a", "k8s:enc:secretbox:v1:used:x")
        etcd["m1"].ctl("put", "/registry/secrets/app/b", "k8s in clear")
        old = api_server_files(etcd, key("used"), key("use"), plain)
        monkeypatch.setattr(encryption_keys, "_on_disk", old.get)
        change_to(key("new"), key("used"), plain)
        for providers, needing in [
            ([key("use"), plain], "app/a"),
            ([key("used", "another secret"), plain], "app/a"),
            ([key("used")], "app/b"),
        ]:
            with pytest.raises(SalternError, match=rf"stored with: {needing}\."):
                change_to(*providers)
