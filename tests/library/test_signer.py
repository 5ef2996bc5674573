"""The CA for CertificateSigningRequests: who has it, who trusts it, and how it is replaced."""

import pytest

from saltern.common import pki
from tests.support.outcomes import holding
from tests.support.released import format3
from tests.support.world import bootstrapped


def signer(world):
    return world.store.keyring().authorities[pki.SIGNER]


def trusting(world, ca):
    return {
        path.removeprefix("/etc/saltern/")
        for host in world.fleet.hosts.values()
        for files in host.files.values()
        for path, text in files.items()
        if ca.certificate in text
    }


def test_only_control_planes_have_its_key_and_it_signs_nothing_of_salterns(tmp_path):
    world = bootstrapped(tmp_path)
    ca, record = signer(world), world.store.load()
    assert holding(world, ca.key.splitlines()[2]) == ["m1", "m2", "m3"]
    assert trusting(world, ca) == {
        *("apiserver/client-ca.crt", "kubelet/client-ca.crt"),
        *("controller_manager/root-ca.crt", "controller_manager/signer-ca.crt"),
    }
    held = (it for node in record.state.nodes for it in record.assigned(node).values())
    assert not any(ca.has_issued(text) for it in held for text in it.certificates.values())


def test_a_rotation_replaces_it(tmp_path):
    world = bootstrapped(tmp_path)
    old = signer(world)
    world.run("rotate", confirm="lab")
    assert (trusting(world, old), holding(world, old.key.splitlines()[2])) == (set(), [])
    assert holding(world, signer(world).key.splitlines()[2]) == ["m1", "m2", "m3"]


def test_an_earlier_releases_cluster_gets_one_from_an_update_that_was_reviewed(tmp_path):
    world = format3.load("idle", tmp_path)
    world.run("rotate", confirm="lab")
    world.run("update", only="worker")
    assert pki.SIGNER not in world.store.keyring().authorities

    world.run("update", plan=world.flow("update").show().result.digest)

    assert holding(world, signer(world).key.splitlines()[2]) == ["m1", "m2", "m3"]
    assert world.flow("update").preview().steps == []


@pytest.mark.parametrize(
    "own", [{"cluster-signing-cert-file": None}, {"cluster-signing-kubelet-serving-key-file": "/k"}]
)
def test_a_sites_own_signing_flags_take_its_place(tmp_path, own):
    world = bootstrapped(tmp_path, controller_manager={"extra_args": own})
    assert "signer-ca" not in world.fleet.hosts["m1"].everything()
    assert holding(world, signer(world).key.splitlines()[2]) == []
