"""Run one of Saltern's flows, on the master, from an orchestration."""

from collections.abc import Mapping
from typing import Any

import saltern_loader

saltern_loader.use_library_beside(__file__, master=True)

import saltern_master
from saltern import commands, interrupts, states
from saltern.errors import InvalidInput, SalternError
from saltern.flows import arguments
from saltern.run import FLOWS, Flow
from saltern.wording import listed

__env__: str
__grains__: dict[str, Any]
__low__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: dict[str, Any]


def run(name: str, actions: Mapping[str, str]) -> states.Result:
    """Plan the flow ``name`` and carry it out, or in test mode show the plan.

    ``actions`` names the SLS that carries out each action of the plan. The order is the plan's.

    .. code-block:: yaml

        Remove a node:
          saltern_flow.run:
            - name: removal
            - actions:
                drain: saltern.admin.drained
    """
    # Not `states.explained`: Salt would give `__env__` and `__low__` to the decorator's module.
    try:
        with interrupts.deferred():
            result = _run(name, actions)
    except SalternError as error:
        result = states.failed(name, str(error))
    if result["result"] is False and __opts__.get("__cli") == "salt-run":
        saltern_master.show_once(result["comment"])
    return result


def _run(name: str, actions: Mapping[str, str]) -> states.Result:
    if name not in FLOWS or __opts__.get("__role") != "master":
        raise InvalidInput(f"The flows are {listed(FLOWS)}, run with salt-run state.orchestrate.")
    commands.PILLARENV.set(__opts__.get("pillarenv"))
    given = arguments.read(name, saltern_master.command_line_pillar(__opts__))
    cluster = saltern_master.cluster(__opts__, __grains__, __pillar__)
    master = saltern_master.master(
        __opts__,
        silence=cluster.options["timeouts"]["silence"],
        saltenv=__env__,
        jid=__low__.get("__orchestration_jid__"),
    )
    flow = Flow(master, name, cluster, given)
    if __opts__["test"]:
        plan = flow.preview()
        return (states.pending if plan.steps else states.succeeded)(name, plan.render())
    outcome = flow.run(actions)
    if not outcome.ok:
        return states.failed(name, outcome.text)
    changes = {"nodes": listed(outcome.changed, most=20)} if outcome.changed else {}
    return states.succeeded(name, outcome.text, changes)
