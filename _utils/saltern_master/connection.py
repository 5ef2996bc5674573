"""This Salt master, as the library's `Master`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import salt.utils.event
import salt.utils.jid
import salt.utils.minions

from saltern.common.errors import Refused
from saltern.observe.master import Master
from saltern.observe.sync import RetryingFleet
from saltern.record import store
from saltern_master import caller
from saltern_master.fleet import SaltFleet


def master(
    opts: Mapping[str, Any],
    silence: float,
    saltenv: str,
    jid: str | None = None,
    user: str | None = None,
) -> Master:
    if opts.get("cluster_id"):
        raise Refused(
            "this master is part of a master cluster, and its peers would serve nodes no record.",
            "Saltern needs one master that all the nodes use.",
        )

    return Master(
        fleet=RetryingFleet(SaltFleet(opts["conf_file"], silence)),
        records=store.root(opts),
        saltenv=saltenv,
        user=caller.user(opts, user),
        jid=jid or salt.utils.jid.gen_jid(opts),
        say=caller.say,
        fire=partial(fire, opts),
    )


def minions(opts: Mapping[str, Any]) -> list[str]:
    """The minions whose keys are accepted."""
    return list(salt.utils.minions.CkMinions(opts).check_minions("*")["minions"])


def fire(opts: Mapping[str, Any], tag: str, data: Mapping[str, Any]) -> None:
    with salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=False) as bus:
        bus.fire_event(dict(data), tag)
