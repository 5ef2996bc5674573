"""What the support bundle holds, and what it must not."""

import json
import tarfile

import pytest

from saltern.common.errors import SalternError
from saltern.reports import support_bundle
from tests.support.clusters import ldap
from tests.support.world import bootstrapped

SITE = {
    "registries": {"registry.example.com": {"username": "puller", "password": "pull-word"}},
    "proxy": {"https": "http://agent:proxy-word@proxy.example.com:3128"},
    "dex": {
        "connectors": [ldap(bindPW="bind-word")],
        "clients": [
            {
                "id": "web",
                "name": "Web",
                "secret": "client-word",
                "redirect_uris": ["https://a.test/"],
            }
        ],
    },
    "api": {"files": {"webhook.yaml": "token: file-word"}},
}


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path, **SITE)


def write(world, served=()):
    path = world.directory / "bundle.tar.gz"
    data, text = support_bundle.write(world.master(), world.pillar, str(path), served, "Salt: 1")
    with tarfile.open(path) as archive:
        files = {it.name: archive.extractfile(it).read().decode() for it in archive}
    assert path.stat().st_mode & 0o777 == 0o600
    return data, text, {name.removeprefix("lab/"): content for name, content in files.items()}


def test_it_has_what_the_nodes_that_answer_can_give(lab):
    lab.fleet.power_off("m2")
    before = lab.on_disk()
    data, text, files = write(lab)
    assert lab.on_disk() == before
    assert (data["missing"], text.splitlines()[-1]) == (["m2"], "It has no journal of m2.")
    assert json.loads(files["status.json"])["nodes"]["m2"]["answers"] is False
    assert [it["flow"] for it in json.loads(files["history.json"]).values()] == ["bootstrap"]
    assert "Salt: 1" in files["versions.txt"]
    assert "kube-apiserver" in files["nodes/m1/journal.txt"]
    assert "silent" in files["nodes/m2/journal.txt"]
    assert json.loads(files["nodes/m2/versions.json"])["etcd"] == "3.5.16"
    assert json.loads(files["nodes/m1/host.json"])["os"] == "Debian"
    assert "--listen-peer-urls" in files["nodes/m2/files/etc/systemd/system/etcd.service"]


def test_it_has_no_secret_even_if_a_journal_repeats_one(lab, monkeypatch):
    keyring = lab.store.keyring()
    logged = [
        *("pull-word", SITE["proxy"]["https"], keyring.encryption_key, *keyring.recovery_keys),
        *("bind-word", "client-word"),
    ]
    monkeypatch.setattr(type(lab.fleet), "_journal", lambda *_, **__: " and ".join(logged))
    _, _, files = write(lab)
    assert files["nodes/w1/journal.txt"].startswith("*** and http://***@proxy.example.com:3128 and")
    whole = "".join(files.values())
    never = [*logged, "proxy-word", "file-word", "PRIVATE KEY"]
    assert [secret for secret in never if secret in whole] == []


def test_it_overwrites_nothing_and_stays_out_of_the_file_roots(lab):
    with pytest.raises(SalternError, match="minions can fetch"):
        write(lab, served=[str(lab.directory)])
    write(lab)
    with pytest.raises(SalternError, match="File exists"):
        write(lab)
