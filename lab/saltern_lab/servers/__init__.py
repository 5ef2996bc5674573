"""Real servers at the gateway's address, started on demand in a running lab. `down` ends them."""

from saltern_lab.servers.proxy import Proxy, start_proxy
from saltern_lab.servers.registry import Registry, start_registry

__all__ = ["Proxy", "Registry", "start_proxy", "start_registry"]
