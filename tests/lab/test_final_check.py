"""A flow fails when the cluster does not work as its users reach it, and names the broken link."""

import re
from contextlib import contextmanager

import pytest

from saltern_lab.layout import MASTER

IMPATIENT = {"saltern": {"timeouts": {"check": 12}}}


@pytest.fixture(scope="module", autouse=True)
def finished_afterwards(cluster):
    """A flow that failed its check stays unfinished until one passes."""
    yield
    cluster.finish("bootstrap")


@contextmanager
def dropping(rig, hosts, match):
    chain = f"chain out {{ type filter hook output priority -300; {match} drop; }}"
    for host in hosts:
        rig.output(host, "nft", f"table inet blocked {{ {chain}; }}")
    try:
        yield
    finally:
        for host in hosts:
            rig.output(host, "nft", "delete table inet blocked")


def test_dex_blocked_from_the_admin_node_alone(cluster):
    with dropping(cluster, [MASTER], 'oifname != "lo" tcp dport 32000'):
        result = cluster.attempt("bootstrap", IMPATIENT)
        ready = "--output=jsonpath={.status.numberReady}"
        assert cluster.operator.kubectl("get", "daemonset", "dex", "--namespace=dex", ready) == "3"
    assert result.returncode == 1
    assert "admin: Dex names the right issuer, as its users reach it" in result.output
    assert "https://api.lab.test:32000/.well-known/openid-configuration" in result.output


def test_the_overlay_blocked_between_nodes(cluster):
    with dropping(cluster, cluster.holders("control-plane", "worker"), "udp dport 8472"):
        result = cluster.attempt("bootstrap", {"saltern": {"timeouts": {"check": 25}}})
    assert result.returncode == 1
    assert "Pod network" in result.output, result.output
    first, second = cluster.holders("worker")
    assert first in result.output
    assert second in result.output


def test_the_dex_check_can_be_used_alone(cluster):
    output = cluster.output(MASTER, "salt-call", "state.apply", "saltern.dex.wait")
    assert "Succeeded: 1" in output


def test_verify_names_the_one_node_that_the_overlay_does_not_reach(cluster):
    broken = cluster.holders("control-plane")[-1]
    with dropping(cluster, [broken], "udp dport 8472"):
        result = cluster.attempt("verify", {"saltern": {"timeouts": {"check": 25}}})
    assert result.returncode == 1
    assert re.search(rf"A Pod on {broken} cannot reach|between {broken} and", result.output)
    assert "works from every node" in cluster.finish("verify")
