"""The states of a flow's orchestration: `planned`, a `phase` for each of its phases, and `ended`.

They run on the master. Those of one flow are in one SLS file.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import saltern_library

saltern_library.use_beside(__file__, master=True)

from saltern import flows
from saltern.common import commands, interrupts, states
from saltern.common.errors import InvalidInput, Refused, SalternError
from saltern.common.wording import counted, listed
from saltern.engine import events, sls
from saltern.engine.flow import Invocation
from saltern.engine.result import Result, StepResult
from saltern.engine.run import Run
from saltern.engine.start import Launcher
from saltern.observe.master import Master
from saltern_master import caller, connection, pillar

__context__: dict[str, Any]
__env__: str
__grains__: dict[str, Any]
__low__: dict[str, Any]
__lowstate__: Sequence[sls.Chunk]
__opts__: dict[str, Any]
__running__: Mapping[str, sls.Chunk]


@dataclass
class _Started:
    """What `planned` leaves for the states after it."""

    run: Run
    route: commands.Route
    master: Master | None = None  # until it has been told of the flow's end


def planned(name: str) -> dict[str, Any]:
    """Take the cluster's lock, observe it, and plan the flow ``name``. This changes nothing.

    It is refused unless the same file has all of the flow's phases, in order.

    .. code-block:: yaml

        Plan the removal:
          saltern_flow.planned:
            - name: removal
    """
    route = replace(commands.ROUTE.get(), pillarenv=__opts__.get("pillarenv"), saltenv=__env__)
    if not route.is_runner:
        # A rerun must have the site's states again.
        outermost = [__low__["__sls__"], *__low__.get("__sls_included_from__", ())][-1]
        route = replace(route, flow=name, sls=outermost)
    started = __context__[_key()] = _Started(Run(_refusal(name, "planning has failed."), {}), route)
    with _going_on(started):
        _plan(name, started)
    result = started.run.result
    if not result.ok:
        return _failed(name, result)
    return {**states.succeeded(name, f"The plan has {counted(len(result.steps), 'step')}.")}


def phase(name: str) -> dict[str, Any]:
    """Carry out the steps that the plan has for the phase ``name``, or in test mode list them.

    .. code-block:: yaml

        Drain the target:
          saltern_flow.phase:
            - name: drain
            - require: [Join the replacement]
    """
    started: _Started | None = __context__.get(_key())
    if not (started and name in started.run.phases):
        return {**states.failed(name, "No earlier state has planned a flow with this phase.")}
    run, own = started.run, started.run.phases[name]
    if not __opts__["test"]:
        with _going_on(started):
            run.take(name)
    steps = [run.result.steps[position] for position in own.steps]
    nodes = {node for step in steps for node in step.nodes}
    changes = _changes(nodes, steps) if own.has_changes else {}
    if not run.result.ok:
        return _failed(name, run.result, changes)
    comment = f"{counted(len(steps), 'step')}." if steps else "Nothing to do."
    is_pending = changes and steps[0].result is None
    return {**(states.pending if is_pending else states.succeeded)(name, comment, changes)}


def ended(name: str) -> dict[str, Any]:
    """Report on the whole flow ``name``, with its result as data under the key ``saltern``.

    It takes no requisite, so that it also runs after a failure. If a state between two phases has
    failed, it stops the flow and releases the lock.

    .. code-block:: yaml

        Remove a node:
          saltern_flow.ended:
            - name: removal
            - order: last
    """
    causes = "\n".join(sls.failures(__running__)) or f"`{__low__['__id__']}` came too early."
    started: _Started | None = __context__.get(_key())
    if started is None:
        return _report(name, _refusal(name, f"the flow was not planned.\n{causes}"))
    with _going_on(started):
        started.run.stop(SalternError(causes))
    return _report(name, started.run.result)


def _key() -> str:
    return f"saltern_flow.{__low__['__sls__']}"


def _refusal(name: str, reason: str) -> Result:
    return Result.refused(name, None, Refused(reason))


@contextmanager
def _going_on(started: _Started) -> Iterator[None]:
    commands.ROUTE.set(started.route)
    try:
        with interrupts.deferred():
            yield
    finally:
        if started.master and started.run.result.outcome != "planned":
            events.end(started.master, started.run.result)
            started.master = None


def _plan(name: str, started: _Started) -> None:
    cluster = None
    try:
        if name not in flows.ALL or __opts__.get("__role") != "master":
            raise InvalidInput(
                f"The flows are {listed(flows.ALL, most=10)}, and run on the master."
            )
        own = caller.own_pillar()
        cluster = pillar.cluster(
            __opts__, __grains__, pillar.environment(__opts__, None, __env__), own
        )
        master = connection.master(
            __opts__,
            silence=cluster.options["timeouts"]["silence"],
            saltenv=__env__,
            jid=__low__.get("__orchestration_jid__"),
            user=__opts__.get("user"),
        )
        started.master = None if __opts__["test"] else master
        flow = flows.ALL[name]
        sls.require_whole(__low__, __lowstate__, flow.phases)
        launcher = Launcher(flow, Invocation(master, cluster, flow.read(own)))
        started.run = launcher.show() if __opts__["test"] else launcher.start()
    except SalternError as error:
        started.run = Run(Result.refused(name, cluster.name if cluster else None, error), {})


def _changes(nodes: set[str], steps: Sequence[StepResult]) -> dict[str, Any]:
    # Salt would print a dozen lines for each step, and push the comment off the screen.
    shown = [str(step) if caller.is_person(__opts__) else asdict(step) for step in steps]
    return {"nodes": listed(nodes, most=20), "steps": shown}


def _failed(name: str, result: Result, changes: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A short failure, as `ended` reports the details. With `failhard`, `ended` never runs."""
    if __low__.get("failhard", __opts__.get("failhard")):
        return _report(name, result)
    state = states.failed(name, f"The flow is {result.outcome}. Its last state says why.", changes)
    caller.keep_out_of_log(__opts__, state)
    return {**state}


def _report(name: str, result: Result) -> dict[str, Any]:
    changes = _changes({*result.changed}, result.steps) if result.has_changes else {}
    if caller.is_person(__opts__):
        changes.pop("steps", None)  # the phases have shown them
    is_pending = result.outcome == "planned" and result.has_changes
    outcome = states.pending if is_pending else states.succeeded if result.ok else states.failed
    state = outcome(name, result.text, changes)
    caller.keep_out_of_log(__opts__, state)
    if not commands.ROUTE.get().is_runner:  # a runner prints it
        caller.show_if_hidden(__opts__, state)
    return {**state, "saltern": result.to_dict()}
