"""etcd as this host reaches it, with the credentials of its own member."""

import contextlib
from collections.abc import Sequence
from typing import Any

from saltern.common import paths
from saltern.common.errors import SalternError
from saltern.node.etcd.client import Connection
from saltern.node.etcd.survey import survey
from saltern.node.host import facts


def connection(endpoints: Sequence[str]) -> Connection:
    client = paths.certificate("etcd", "client"), paths.key("etcd", "client")
    return Connection(endpoints, paths.certificate("etcd", "ca"), *client)


def own_member() -> Connection:
    return connection(facts.etcd_urls())


def observe(endpoints: Sequence[str]) -> dict[str, Any] | None:
    """etcd as this host's own member shows it, or else as `endpoints` do. None if none can tell.

    Its own comes first, because the master's endpoints may be from an old copy of the record.
    """
    for urls in (facts.etcd_urls(), endpoints):
        with contextlib.suppress(SalternError):
            return survey(connection(urls)).to_dict()
    return None
