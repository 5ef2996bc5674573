"""Run one of Saltern's flows, on the master, from an orchestration."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import saltern_library

saltern_library.use_beside(__file__, master=True)

from saltern import commands, interrupts, states
from saltern.engine import events
from saltern.engine.phases import Phases, default_table, sls_table
from saltern.engine.result import Result
from saltern.errors import InvalidInput, SalternError
from saltern.flows import arguments
from saltern.run import FLOWS, Flow
from saltern.wording import listed
from saltern_master import caller, connection, pillar

__env__: str
__grains__: dict[str, Any]
__low__: dict[str, Any]
__opts__: dict[str, Any]


def run(name: str, actions: Mapping[str, str] | None = None, phases: Phases = ()) -> dict[str, Any]:
    """Plan the flow ``name`` and carry it out, or in test mode show the plan.

    ``phases`` names the SLS that carries out each action of the plan. ``actions`` does the same
    with no phases. An action that neither names has the SLS that Saltern's own files give it.
    The whole result is under ``saltern``, beside ``comment`` and ``changes``.

    .. code-block:: yaml

        Remove a node:
          saltern_flow.run:
            - name: removal
            - phases:
              - Drain the target:
                  drain: saltern.admin.drained
    """
    route = commands.ROUTE.get()
    commands.ROUTE.set(replace(route, pillarenv=__opts__.get("pillarenv"), saltenv=__env__))
    try:
        if name not in FLOWS or __opts__.get("__role") != "master":
            raise InvalidInput(f"The flows are {listed(FLOWS, most=10)}, and run on the master.")
        with interrupts.deferred():
            result = _run(name, {**sls_table(phases), **(actions or {})})
    except SalternError as error:
        result = Result.refused(name, None, error)
    state = _as_state(name, result)
    caller.show_once(__opts__, state, is_printed=route.is_runner)
    return {**state, "saltern": result.to_dict()}


def _run(name: str, table: Mapping[str, str]) -> Result:
    own = caller.own_pillar()
    pillarenv = pillar.environment(__opts__, None, __env__)
    cluster = pillar.cluster(__opts__, __grains__, pillarenv, own)
    master = connection.master(
        __opts__,
        silence=cluster.options["timeouts"]["silence"],
        saltenv=__env__,
        jid=__low__.get("__orchestration_jid__"),
        user=__opts__.get("user"),
    )
    try:
        flow = Flow(master, name, cluster, arguments.read(name, own))
        if __opts__["test"]:
            result = Result.planned(name, flow.preview())
        else:
            result = flow.run({**default_table(FLOWS), **table})
    except SalternError as error:
        result = Result.refused(name, cluster.name, error)
    if not __opts__["test"]:
        events.end(master, result)
    return result


def _as_state(name: str, result: Result) -> states.Result:
    # Salt would print a dozen lines for each step, and push the comment off the screen.
    steps = [str(step) if caller.is_person(__opts__) else asdict(step) for step in result.steps]
    changes = {"nodes": listed(result.changed, most=20), "steps": steps}
    if not result.has_changes:
        changes = {}
    if not result.ok:
        return states.failed(name, result.text, changes)
    is_pending = result.outcome == "planned" and result.has_changes
    return (states.pending if is_pending else states.succeeded)(name, result.text, changes)
