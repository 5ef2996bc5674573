"""A certificate is dated by the master's clock, and judged by the nodes'."""

from collections.abc import Collection, Mapping
from datetime import timedelta

from saltern.checks import findings
from saltern.common import pki
from saltern.common.errors import Refused
from saltern.common.model import Cluster
from saltern.common.wording import duration, listed
from saltern.observe.observation import Host


def require_agreement(
    pillar: Cluster, hosts: Mapping[str, Host], recipients: Collection[str]
) -> None:
    """Refuse to issue certificates if a recipient's clock, or most clocks, differ from ours."""
    off = _off(pillar, hosts)
    if is_master_off(pillar, hosts):
        reason = "the master's clock differs from that of most nodes"
    elif off := [name for name in off if name in recipients]:
        reason = f"the master's clock differs from that of {listed(off)}"
    else:
        return
    raise Refused(
        f"{reason}, so new certificates might not be valid there.",
        "Correct the clock that is wrong, then run the same command again.",
        details=findings.capped(
            f"{name}'s clock is {duration(timedelta(seconds=hosts[name].clock_skew))} off the "
            "master's."
            for name in off
        ),
    )


def is_master_off(pillar: Cluster, hosts: Mapping[str, Host]) -> bool:
    return 2 * len(_off(pillar, hosts)) > len(hosts)


def _off(pillar: Cluster, hosts: Mapping[str, Host]) -> list[str]:
    """The nodes whose clock is too far off. Certificates are backdated, so a little is fine."""
    limit = max(pillar.options["preflight"]["max_clock_skew"], pki.BACKDATE.total_seconds())
    return sorted(name for name, host in hosts.items() if host.clock_skew > limit)
