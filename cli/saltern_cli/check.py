"""`saltern check FILE`: validate a pillar file, and print the cluster that it describes."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from saltern import config
from saltern.checks import downloads
from saltern.common.errors import InvalidInput
from saltern.common.model import Cluster, dex_enabled, https_url
from saltern_cli import pillar_file

_LISTED_NODES = 50


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "check",
        help="validate a pillar file",
        description="Validate a pillar file as every flow does. Needs no Salt master.",
    )
    parser.add_argument("file", metavar="FILE", help="an SLS file with a `saltern:` key")
    pillar_file.add_root_option(parser)
    about = "the Salt file root, from which salt:// files are read (default: they are not read)"
    parser.add_argument("--file-root", metavar="DIR", type=Path, help=about)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    cluster = pillar_file.read(arguments.file, arguments.root, arguments.file_root)
    if problems := config.obstacles(cluster):
        raise InvalidInput(problems)
    if unverified := downloads.of_pillar(cluster):
        raise InvalidInput(downloads.problem(unverified))
    print(*_summary(cluster), "", *_node_table(cluster), sep="\n")
    if warnings := config.warnings(cluster):
        print("", *(f"Warning: {warning}" for warning in warnings), sep="\n")
    return 0


def _summary(cluster: Cluster) -> Iterator[str]:
    settings = cluster.settings
    kubernetes, flannel = settings["kubernetes"], settings["flannel"]
    network = "your own"
    if settings["cni"]["plugin"] == "flannel":
        network = f"flannel ({flannel['backend']})"
    dex = "off"
    if dex_enabled(settings):
        dex = https_url(cluster.external_name, settings["dex"]["node_port"])
    yield f"Cluster {cluster.name} is valid."
    yield ""
    yield f"  versions  Kubernetes {kubernetes['version']}, etcd {settings['etcd']['version']}"
    pods = kubernetes["pod_cidr"] or "(your own)"
    yield f"  ranges    Pods {pods}, Services {kubernetes['service_cidr']}"
    yield f"  network   {network}"
    yield f"  API       {https_url(cluster.external_name, settings['api']['port'])}"
    yield f"  Dex       {dex}"


def _node_table(cluster: Cluster) -> Iterator[str]:
    nodes = sorted(cluster.nodes.values(), key=lambda node: (not node.roles, sorted(node.roles)))
    rows = [("node", "address", "zone", "roles")] + [
        (
            node.name,
            ",".join(node.addresses),
            node.zone or "-",
            ", ".join(sorted(node.roles)) or "(spare)",
        )
        for node in nodes[:_LISTED_NODES]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
    if len(nodes) > _LISTED_NODES:
        yield f"  and {len(nodes) - _LISTED_NODES:,} more"
