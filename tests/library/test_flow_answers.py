"""What a flow makes of a node whose answers are wrong, or ask for too much."""

import pytest
from cryptography import x509

from saltern.common import pki
from saltern.observe.fleet import Reply
from saltern.observe.sync import SYNC
from tests.support.world import World


def answering(world, monkeypatch, function, change):
    """Make w1 answer `function` with `change(its honest answer)`."""
    honest = world.fleet.call

    def call(calls, timeout):
        replies = honest(calls, timeout)
        if "w1" in calls and calls["w1"].function == function:
            reply = replies["w1"]
            replies["w1"] = Reply(change(reply.value), True, "", reply.sent, reply.received)
        return replies

    monkeypatch.setattr(world.fleet, "call", call)


def test_a_node_gets_the_masters_identities_whatever_it_sends(tmp_path, monkeypatch):
    world, key = World(tmp_path), pki.public_key_of(pki.new_private_key())

    def greedy(sent):
        more = {name: {**own, "admin": key} for name, own in sent.items()}
        return {**more, "admin": {"client": key}, "etcd": {"client": key}}

    answering(world, monkeypatch, "saltern_host.public_keys", greedy)
    world.fleet.hosts["w1"].facts = {"addresses": {"192.0.2.21": 1500, "192.0.2.11": 1500}}
    world.run("bootstrap")
    held = [
        x509.load_pem_x509_certificate(text.encode())
        for it in world.store.assignments("w1").current.values()
        for text in it.certificates.values()
    ]
    assert sorted(it.subject.rfc4514_string() for it in held) == [
        "CN=kubelet",
        "CN=system:kube-proxy",
        "CN=system:node:w1,O=saltern:host:w1,O=system:nodes",
    ]
    names = [
        str(name.value)
        for it in held
        for extension in it.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
    ]
    assert names == ["192.0.2.21", "w1"]


@pytest.mark.parametrize(
    "change",
    [
        lambda _: {},
        lambda _: "text",
        lambda sent: {name: dict.fromkeys(own, "text") for name, own in sent.items()},
    ],
    ids=["nothing", "text", "no keys"],
)
def test_a_node_that_sends_no_keys_is_named(tmp_path, monkeypatch, change):
    world = World(tmp_path)
    answering(world, monkeypatch, "saltern_host.public_keys", change)
    outcome = world.attempt("bootstrap")
    assert not outcome.ok
    assert "w1:" in outcome.text


@pytest.mark.parametrize(
    "answer", ["", "'saltern_host.observe' is not available.", {"code": "old"}]
)
def test_a_node_that_cannot_run_the_modules_is_named(tmp_path, monkeypatch, answer):
    world = World(tmp_path)
    answering(world, monkeypatch, "saltern_host.observe", lambda _: answer)
    assert "w1 (" in world.refusal("bootstrap")
    synced = [node for node, it in world.fleet.calls if it == SYNC]
    assert synced[len(world.fleet.hosts) :] == ["w1"]


@pytest.mark.parametrize("answer", [{}, [], ["Rendering SLS failed"], "text", True, None])
def test_a_run_without_states_is_no_success(tmp_path, monkeypatch, answer):
    world = World(tmp_path)
    answering(world, monkeypatch, "state.apply", lambda _: answer)
    outcome = world.attempt("bootstrap")
    assert not outcome.ok
    assert "w1:" in outcome.text
