"""Check a flow's SLS file against the flow. Safety must not depend on a site's edits."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from saltern.common.errors import Refused
from saltern.common.wording import listed

Chunk = Mapping[str, Any]  # a state, as Salt has compiled it

# With any of these, Salt might skip a state of the flow, or run it in another process.
_FORBIDDEN = (
    *("onlyif", "unless", "creates", "parallel", "test", "prereq"),
    *("onchanges", "onchanges_any", "onfail", "onfail_any", "onfail_all"),
)
_ADVICE = "Include Saltern's own file, and put your states between its phases with requisites."


def require_whole(planned: Chunk, chunks: Sequence[Chunk], phases: Sequence[str]) -> None:
    """Refuse unless `planned` has each phase after it, in order, and then the end of the flow."""
    if problems := list(_problems(planned, chunks, phases)):
        reason = f"{planned['__sls__']} is not the whole {planned['name']} flow."
        raise Refused(reason, _ADVICE, details=problems)


def failures(results: Mapping[str, Chunk]) -> list[str]:
    """The states that have failed by themselves, each with its comment."""
    return [
        f"{state.get('__id__', state.get('name'))}: {state['comment']}"
        for state in results.values()
        if state["result"] is False and not requisite_failed(state)
    ]


def requisite_failed(result: Chunk) -> bool:
    """Whether the state was skipped because another one failed."""
    return "requisite failed" in str(result["comment"])


def _problems(planned: Chunk, chunks: Sequence[Chunk], phases: Sequence[str]) -> Iterator[str]:
    ours = [chunk for chunk in chunks if chunk["state"] == "saltern_flow"]
    files = {chunk["__sls__"] for chunk in ours if chunk["fun"] == "planned"}
    for chunk in ours:
        if chunk["__sls__"] not in files:
            yield f"`{chunk['__id__']}` is in {chunk['__sls__']}, which plans no flow."

    own = [chunk for chunk in ours if chunk["__sls__"] == planned["__sls__"]]
    flow = planned["name"]
    wanted = [("planned", flow), *(("phase", name) for name in phases), ("ended", flow)]
    found = {key: [it for it in own if (it["fun"], it["name"]) == key] for key in wanted}
    for chunk in own:
        if (chunk["fun"], chunk["name"]) not in found:
            yield f"`{chunk['__id__']}` is not one of its phases, which are {', '.join(phases)}."
        if keys := [key for key in _FORBIDDEN if key in chunk]:
            yield f"`{chunk['__id__']}` must always run in its turn, so it takes no {listed(keys)}."
    if wrong := {key: states for key, states in found.items() if len(states) != 1}:
        for (function, name), states in wrong.items():
            how_many = "more than one" if states else "no"
            yield f"It has {how_many} saltern_flow.{function} state with the name {name}."
        return

    *in_turn, _ = (states[0] for states in found.values())
    for before, after in pairwise(in_turn):
        if not _requires(after, before, chunks):
            yield f"`{after['__id__']}` must require `{before['__id__']}`."


def _requires(chunk: Chunk, other: Chunk, chunks: Sequence[Chunk]) -> bool:
    """Whether one state requires another, directly or through the site's states."""
    seen: set[str] = set()
    due = [chunk]
    while due:
        for requisite in due.pop().get("require", ()):
            [target] = requisite.values() if isinstance(requisite, Mapping) else [requisite]
            if target == other["__id__"]:
                return True
            if target not in seen:
                seen.add(target)
                due += (each for each in chunks if target in (each["__id__"], each["name"]))
    return False
