"""Run Debian's servers and their tools from the cache, without installing them."""

from pathlib import Path

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet
from saltern_lab import artifacts
from saltern_lab.layout import SUITE
from saltern_lab.network import Network
from saltern_lab.programs import call, tail

PACKAGES = ("apache2-utils", "docker-registry", "skopeo", "tinyproxy-bin")
PATIENCE = 30


def program(name: str) -> tuple[str | Path, ...]:
    tree = artifacts.debian_packages(SUITE, *PACKAGES)
    return (*artifacts.loader(tree), tree / "usr/bin" / name)


def is_listening(network: Network, port: int) -> bool:
    return bool(call(*network.command("ss", "--no-header", "-lnt", f"sport = :{port}")))


def await_port(network: Network, port: int, log: Path) -> None:
    def listening() -> None:
        if not is_listening(network, port):
            raise NotYet(tail(log.read_text()))

    until(Deadline(PATIENCE), f"a server on port {port}", listening, interval=0.1)
