"""Each case in plans/*.txt is `=== title`, an input in YAML, `---`, and what an operator reads.

The input varies the lab's cluster. Beside the fields of `Request`, it may hold:

    nodes        {name: [role, ...] or null}, and `zones`: {name: zone}
    members      by default one healthy voter for each etcd node; `?` is no known node
    learners     members that do not vote
    failing      members whose etcd fails probes
    silent, rebuilt, reserved, leader, reservation, etcd_on_workers    as in `Situation`
    down         both failing and silent

A member's ID is `id-` and its name, unless it is written `name=ID`.
"""

from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from saltern.common.errors import Refused
from saltern.common.model import Node
from saltern.removal import Member, Request, Reservation, Situation, plan
from tests.support.clusters import cluster

LAB = cluster().nodes


def cases():
    for path in sorted((Path(__file__).parent / "plans").glob("*.txt")):
        for case in path.read_text().split("=== ")[1:]:
            title, _, body = case.partition("\n")
            given, _, expected = body.partition("---\n")
            yield pytest.param(given, expected.strip(), id=f"{path.stem}: {title}")


def nodes_of(given):
    nodes = dict(LAB)
    for name, roles in given.pop("nodes", {}).items():
        node = nodes.pop(name, Node(name, "192.0.2.99", name))
        if roles is not None:
            nodes[name] = replace(node, roles=frozenset(roles))
    for name, zone in given.pop("zones", {}).items():
        nodes[name] = replace(nodes[name], zone=zone)
    return nodes


def answer(text):
    given = yaml.safe_load(text)
    nodes = nodes_of(given)
    down, failing, learners, silent, rebuilt, reserved = (
        frozenset(given.pop(key, ()))
        for key in ("down", "failing", "learners", "silent", "rebuilt", "reserved")
    )
    members = []
    for entry in given.pop("members", [name for name in nodes if "etcd" in nodes[name].roles]):
        name, _, identity = entry.partition("=")
        healthy = name not in down | failing
        node, problem = None if name == "?" else name, "" if healthy else "timed out after 2 s"
        members.append(Member(identity or f"id-{name}", node, name in learners, healthy, problem))
    if reservation := given.pop("reservation", None):
        replacement, roles, old_member = reservation
        reservation = Reservation(replacement, frozenset(roles), old_member)
    leader = given.pop("leader", None)
    situation = Situation(
        nodes, tuple(members), leader, silent | down, rebuilt, reserved, reservation
    )
    situation = replace(situation, etcd_on_workers=given.pop("etcd_on_workers", False))
    try:
        return plan(situation, Request(**given)).render()
    except Refused as refusal:
        return str(refusal)


@pytest.mark.parametrize(("given", "expected"), list(cases()))
def test_plan(given, expected):
    assert answer(given) == expected
