"""`saltern plan removal`: ask "what if" of a pillar file, with no master."""

import argparse
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from saltern import removal
from saltern.common.errors import InvalidInput, Refused
from saltern.common.model import ETCD, Cluster, Node
from saltern.config import nodes as node_config
from saltern_cli import pillar_file


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    plan = commands.add_parser("plan", help="show what a flow would do; needs no master")
    flows = plan.add_subparsers(metavar="FLOW", required=True)
    parser = flows.add_parser(
        "removal",
        help="plan the removal of a node",
        description="Treat the nodes of a pillar file as a running cluster, and plan a removal.",
    )
    parser.add_argument("file", metavar="FILE", type=Path, help="the pillar file")
    parser.add_argument("--target", metavar="NODE", required=True, help="the node to remove")
    parser.add_argument(
        "--roles", metavar="ROLE,ROLE", type=_names, default=[], help="take only these off it"
    )
    successor = parser.add_mutually_exclusive_group()
    successor.add_argument("--replacement", metavar="NODE", help="the node that takes its roles")
    successor.add_argument("--shrink", action="store_true", help="ask for no replacement")
    parser.add_argument(
        "--down",
        metavar="NODE,NODE",
        type=_names,
        action="extend",
        default=[],
        help="nodes that are dead; one that is its own replacement counts as rebuilt",
    )
    parser.add_argument("--leader", metavar="NODE", help="etcd's leader (default: not the target)")
    parser.add_argument("--json", action="store_true", help="print the plan or refusal as JSON")
    pillar_file.add_root_option(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    cluster = pillar_file.read(arguments.file, arguments.root)
    roles = frozenset(node_config.role("--roles", name) for name in arguments.roles)
    request = removal.Request(
        arguments.target, arguments.replacement, arguments.shrink, roles=roles
    )
    situation = _suppose(_running_nodes(cluster), request, set(arguments.down), arguments.leader)
    situation = replace(situation, etcd_on_workers=cluster.settings["etcd"]["on_workers"])
    try:
        plan = removal.plan(situation, request)
    except Refused as refusal:
        if not arguments.json:
            raise
        print(json.dumps({"refused": refusal.reason}))
        return 1
    if arguments.json:
        print(json.dumps(plan.to_json(), indent=2))
    else:
        print(f"Cluster {cluster.name}\n{plan.render()}")
    return 0


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _running_nodes(cluster: Cluster) -> Mapping[str, Node]:
    """The nodes with the roles that bootstrap would have given them."""
    nodes = dict(cluster.nodes)
    if not cluster.with_role(ETCD):
        etcd = cluster.settings["etcd"]
        for name in removal.pick_etcd_members(
            nodes, etcd["members"], on_workers=etcd["on_workers"]
        ):
            nodes[name] = replace(nodes[name], roles=nodes[name].roles | {ETCD})
    return nodes


def _suppose(
    nodes: Mapping[str, Node], request: removal.Request, down: set[str], leader: str | None
) -> removal.Situation:
    voters = sorted(name for name, node in nodes.items() if ETCD in node.roles)
    problems = [f"--down: {name!r} is not a node." for name in sorted(down - nodes.keys())]
    if leader is not None and leader not in voters:
        problems.append(f"--leader: {leader!r} is not one of the etcd nodes: {', '.join(voters)}.")
    if problems:
        raise InvalidInput(problems)
    members = tuple(
        removal.Member(f"{number:x}", name, healthy=name not in down)
        for number, name in enumerate(voters, start=1)
    )
    rebuilt = frozenset(down & {request.target} & {request.replacement})
    return removal.Situation(nodes, members, leader, frozenset(down - rebuilt), rebuilt)
