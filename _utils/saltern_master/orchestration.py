"""A flow's runner goes through the flow's own SLS file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from saltern.common import commands
from saltern.common.errors import Refused, SalternError
from saltern.config import values
from saltern.engine import sls
from saltern.engine.flow import OVERRIDE
from saltern.engine.result import Result
from saltern_master import pillar

_PILLAR_FAILED = "Pillar failed to render"


def run(
    orchestrate: Callable[..., Any],
    flow: str,
    words: Sequence[object],
    keywords: Mapping[str, Any],
    jid: str | None,
) -> Result:
    route = commands.ROUTE.get()
    try:
        given = _arguments(flow, words, keywords)
        returned = orchestrate(
            f"saltern.orch.{flow}",
            test=values.flag("test", given.pop("test")) if "test" in given else None,
            pillar=given,
            saltenv=route.saltenv,
            pillarenv=route.pillarenv,
            orchestration_jid=jid,
        )
        [states] = returned["data"].values()
        return _result_in(states)
    except SalternError as error:
        return Result.refused(flow, None, error)


def _arguments(flow: str, words: Sequence[object], keywords: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in keywords.items() if not key.startswith("__")}
    if OVERRIDE in given:
        # Whoever eauth lets run a flow would otherwise be able to rewrite the cluster's settings.
        raise Refused("a runner takes settings from the stored pillar alone.")
    if not words:
        return given
    if flow not in commands.ON_A_TARGET or "target" in given:
        raise Refused(f"{values.show(words[0])} needs a name. Write arguments as NAME=VALUE.")
    return {"target": words[0] if len(words) == 1 else list(words), **given}


def _result_in(states: Any) -> Result:
    if isinstance(states, list) and _PILLAR_FAILED in str(states[:1]):
        raise pillar.unrendered(states[1:])
    if not isinstance(states, Mapping):
        raise Refused(f"the flow's SLS file cannot run: {states}", "See `saltern setup`.")
    failures = "\n".join(sls.failures(states))
    reports = [state for state in states.values() if "saltern" in state]
    if not reports:  # nobody knows what was changed
        raise RuntimeError(failures or "The flow's SLS file has no saltern_flow.ended state.")
    result = Result.from_dict(max(reports, key=lambda state: state["__run_num__"])["saltern"])
    if failures and result.ok:
        error = f"{result.text}\nBut a state beside the flow has failed:\n{failures}"
        return replace(result, outcome="stopped", error=error, notes=[])
    return result
