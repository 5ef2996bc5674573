"""Turn what nodes answered into a step's success, or into the causes of its failure."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from saltern.common import pki
from saltern.engine import sls
from saltern.observe.fleet import Reply
from saltern.plan.failure import StepFailed


def require_states(replies: Mapping[str, Reply]) -> None:
    _raise_for({node: "\n".join(_failures(reply)) for node, reply in replies.items()}, replies)


def warnings(replies: Mapping[str, Reply]) -> list[str]:
    """The warnings of Saltern's states. Salt's own are deprecations, and are left out."""
    return [
        warning
        for reply in replies.values()
        for key, state in reply.value.items()
        if key.startswith("saltern_")
        for warning in state.get("warnings", ())
    ]


def value_of(node: str, reply: Reply) -> Any:
    _raise_for({node: "" if reply.ok else reply.silence or str(reply.value)}, {node: reply})
    return reply.value


def require_keys(
    replies: Mapping[str, Reply], wanted: Mapping[str, Mapping[str, Sequence[str]]]
) -> None:
    _raise_for(
        {node: _key_problem(reply, wanted[node]) for node, reply in replies.items()}, replies
    )


def _key_problem(reply: Reply, wanted: Mapping[str, Sequence[str]]) -> str:
    if not reply.ok:
        return reply.silence or str(reply.value)
    try:
        for component, names in wanted.items():
            for name in names:
                pki.load_public(reply.value[component][name])
    except (ValueError, KeyError, TypeError, AttributeError):
        return "it sent something other than the public keys that it was asked for"
    return ""


def _raise_for(causes: Mapping[str, str], replies: Mapping[str, Reply]) -> None:
    if failed := {node: cause for node, cause in causes.items() if cause}:
        silent = [node for node in failed if replies[node].silence]
        raise StepFailed(failed, silent, [name for it in failed for name in _blamed(replies[it])])


def _blamed(reply: Reply) -> list[str]:
    states = reply.value.values() if isinstance(reply.value, dict) else ()
    return [it["failed_node"] for it in states if isinstance(it, dict) and "failed_node" in it]


def _failures(reply: Reply) -> Iterator[str]:
    """Success is a run in which there were states, and every one of them says True."""
    if reply.silence:
        yield reply.silence
    elif isinstance(reply.value, list):
        # Salt follows a rendering error with the lines of the template around it.
        errors = (str(error).partition("\n\n---")[0] for error in reply.value)
        yield "\n".join(errors) or "no state ran"
    elif not isinstance(reply.value, dict) or not reply.value:
        yield str(reply.value or "no state ran")
    else:
        failed = [state for state in reply.value.values() if state["result"] is not True]
        # A parallel state has no result if another one has ended the run.
        causes = [it for it in failed if it["result"] is False and not sls.requisite_failed(it)]
        for state in sorted(causes or failed, key=lambda state: state["__run_num__"]):
            said = filter(None, (str(state["comment"]), state["changes"].get("stderr")))
            yield f"{state.get('__id__', state.get('name'))}: " + "\n".join(said)
