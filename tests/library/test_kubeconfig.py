"""Kubeconfigs with certificates of their own."""

import base64

import pytest
import yaml
from cryptography import x509

from saltern.common import pki
from saltern.common.errors import SalternError
from saltern.engine import history
from saltern.reports import kubeconfig
from tests.support.world import bootstrapped


def write(world, **given):
    given = {"user": None, "groups": None, "days": None, "output": None, **given}
    served = [str(world.directory / "srv")]
    return kubeconfig.write(world.master(), world.pillar, world.store.load(), given, served)


def test_the_key_is_in_the_file_alone_and_the_history_says_whose_it_is(tmp_path):
    world, path = bootstrapped(tmp_path, api={"virtual_ip": "192.0.2.100"}), tmp_path / "zoë"
    said = write(world, user="zoë, no: x", groups="dev, ops", days="7", output=str(path))
    config = yaml.safe_load(path.read_bytes())
    user = config["users"][0]["user"]
    certificate, key = (
        base64.b64decode(user[f"client-{it}-data"]).decode() for it in ("certificate", "key")
    )
    subject = x509.load_pem_x509_certificate(certificate.encode()).subject
    assert [it.value for it in subject] == ["dev", "ops", "zoë, no: x"]
    assert pki.lifetime(certificate).days == 7
    assert pki.certifies(certificate, pki.public_key_of(key))
    assert config["clusters"][0]["cluster"]["server"] == "https://192.0.2.100:6443"
    assert path.stat().st_mode & 0o777 == 0o600
    elsewhere = f"{said}{world.on_disk()}{world.events}"
    assert key.split()[4] not in elsewhere
    assert user["client-key-data"] not in elsewhere
    listing, _ = history.listing(world.master(), world.pillar)
    assert listing["flows"][-1]["arguments"]["groups"] == ["dev", "ops"]
    assert "zoë" in history.one(world.master(), world.pillar, listing["flows"][-1]["jid"])[1]
    assert world.status()["history"][-1]["flow"] == "kubeconfig"


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"output": None}, "output: is required"),
        ({"user": None, "groups": "dev"}, "user: is required"),
        ({"user": "system:node:w1"}, "one of Kubernetes' own names"),
        ({"groups": "dev,system:nodes"}, "one of Kubernetes' own names"),
        ({"days": 365}, "from 1 to 90"),
        ({"days": 0}, "from 1 to 90"),
        ({"output": "srv/new"}, "minions can fetch"),
        ({"output": "link/new"}, "minions can fetch"),
        ({"output": "old"}, "File exists"),
        ({"output": "missing/new"}, "No such file"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, monkeypatch, given, complaint):
    world = bootstrapped(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "srv").mkdir()
    (tmp_path / "link").symlink_to("srv")
    (tmp_path / "old").write_text("precious")
    before = world.on_disk()
    with pytest.raises(SalternError, match=complaint):
        write(world, **{"user": "alice", "output": "new", **given})
    assert (world.on_disk(), (tmp_path / "old").read_text()) == (before, "precious")
    assert not list(tmp_path.rglob("new"))
