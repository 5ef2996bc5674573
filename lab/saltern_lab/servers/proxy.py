"""A forward proxy, tinyproxy, that resolves two names which no host can."""

import re
from dataclasses import dataclass

from saltern_lab import layout
from saltern_lab.lab import Lab
from saltern_lab.network import ETC_HOSTS
from saltern_lab.servers import daemons, registry

PORT = 3128
DIRECTORY = layout.STATE / "proxy"
LOG = DIRECTORY / "log"

_REQUEST = re.compile(r"Request \(file descriptor \d+\): (\S+ \S+)")


@dataclass(frozen=True)
class Proxy:
    url: str = f"http://{layout.PROXY_NAME}:{PORT}"
    mirror: str = f"http://{layout.PROXIED_MIRROR_NAME}"
    """The download mirror, by the name that only the proxy resolves."""

    def log(self) -> str:
        return LOG.read_text(errors="replace")

    def requests(self) -> list[str]:
        """`GET URL` or `CONNECT HOST:PORT` for each request so far, refused ones too."""
        return _REQUEST.findall(self.log())


def start_proxy(lab: Lab) -> Proxy:
    """Start it unless it runs. It allows CONNECT only to the registry's port."""
    network = lab.network
    if not daemons.is_listening(network, PORT):
        config, etc_hosts = DIRECTORY / "tinyproxy.conf", DIRECTORY / "etc-hosts"
        DIRECTORY.mkdir(exist_ok=True)
        config.write_text(
            f"Listen {network.gateway}\nPort {PORT}\nConnectPort {registry.PORT}\n"
            "LogLevel Connect\nTimeout 600\n"
        )
        names = f"{layout.PROXIED_MIRROR_NAME} {layout.PROXIED_REGISTRY_NAME}"
        etc_hosts.write_text(f"{ETC_HOSTS.read_text()}{network.gateway} {names}\n")
        network.start([*daemons.program("tinyproxy"), "-d", "-c", config], LOG, etc_hosts)
        daemons.await_port(network, PORT, LOG)
    return Proxy()
