"""Clusters of any size on stand-in hosts, and what a planner would be told about them."""

import ipaddress
import json
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from saltern import config
from saltern.backup.download import SnapshotDownloader
from saltern.common import pki
from tests.support.clusters import lab_pillar
from tests.support.world import World

Facts = dict[str, dict[str, Any]]  # each node's answer to `saltern_host.observe`

OTHER_NODES = 5  # the admin node, three control-plane nodes and a spare

_ADDRESSES = ipaddress.ip_network("198.18.128.0/17")  # set aside for benchmarks; never contacted
_SEED_WORKERS = 2


def pillar(workers: int) -> dict[str, Any]:
    """The lab's pillar with this many workers."""
    raw: dict[str, Any] = lab_pillar()
    nodes = {name: node for name, node in raw["nodes"].items() if node["roles"] != ["worker"]}
    for number in range(1, workers + 1):
        nodes[_worker(number)] = {"address": str(_ADDRESSES[number]), "roles": ["worker"]}
    raw["kubernetes"]["pod_cidr"] = "10.128.0.0/10"
    return {**raw, "nodes": nodes}


def new_hosts(directory: Path, workers: int) -> Facts:
    """Hosts on which no flow has run."""
    return _observe(World(directory, config.load(pillar(workers))), "bootstrap")


def running_cluster(directory: Path, workers: int) -> Facts:
    """Write a bootstrapped cluster's record, and one snapshot, in `directory`/records.

    Stand-in hosts are too slow to bootstrap by the thousand. So a small cluster is bootstrapped,
    and one of its workers is copied, each time with another name, address and certificates.
    """
    world = World(directory, config.load(pillar(_SEED_WORKERS)))
    world.run("bootstrap")
    facts, record = _observe(world, "update"), world.store.load()
    model, nodes = record.state.nodes[_worker(1)], dict(record.state.nodes)
    model_file = world.store.directory / "nodes" / f"{model.node.name}.json"
    model_record, model_facts = json.loads(model_file.read_text()), facts[model.node.name]
    kube_nodes = facts["admin"]["api"]["nodes"]
    public_key, now = pki.public_key_of(pki.new_private_key()), datetime.now(timezone.utc)
    days = world.pillar.options["certificates"]["days"]

    def copied(data: object, name: str, address: str) -> Any:
        text = json.dumps(data).replace(model.node.name, name)
        return json.loads(text.replace(model.node.address, address))

    for number in range(_SEED_WORKERS + 1, workers + 1):
        name, address = _worker(number), str(_ADDRESSES[number])
        content = copied(model_record, name, address)
        for assignment in content["data"]["current"].values():
            for key, fields in assignment["spec"]["identities"].items():
                identity = pki.Identity(**fields)
                authority = record.keyring.authorities[identity.authority]
                assignment["certificates"][key] = authority.issue(identity, public_key, now, days)
        model_file.with_stem(name).write_text(json.dumps(content, indent=1))
        facts[name] = copied(model_facts, name, address)
        kube_nodes[name] = {**kube_nodes[model.node.name], "address": address}
        node = replace(model.node, name=name, node_name=name, address=address)
        nodes[name] = replace(model, node=node)
    world.store.save_state(replace(record.state, nodes=nodes))
    SnapshotDownloader.on(world.master(), world.pillar).take(world.store.load(), "m1")
    return facts


def _worker(number: int) -> str:
    return f"worker-{number:05}"


def _observe(world: World, flow: str) -> Facts:
    """Ask the question that a flow asks, and keep the answers."""
    world.fleet.calls.clear()
    world.flow(flow).preview()
    replies = world.fleet.call(dict(world.fleet.calls), timeout=1)
    return {node: reply.value for node, reply in replies.items()}
