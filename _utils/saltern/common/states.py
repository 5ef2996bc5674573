"""What a state function returns to Salt.

@states.explained
def present(name: str) -> states.Result:
    changes = ...
    if not changes:
        return states.succeeded(name, "Already present.")
    if __opts__["test"]:
        return states.pending(name, "Would be added.", changes)
    ...
    return states.succeeded(name, "Added.", changes)
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypedDict

from saltern.common.errors import NodeFailed, SalternError

P = ParamSpec("P")


class _Optional(TypedDict, total=False):
    warnings: list[str]
    failed_node: str


class Result(_Optional):
    name: str
    result: bool | None
    comment: str
    changes: dict[str, Any]


def succeeded(name: str, comment: str, changes: Mapping[str, Any] | None = None) -> Result:
    return Result(name=name, result=True, comment=comment, changes=dict(changes or {}))


def pending(name: str, comment: str, changes: Mapping[str, Any] | None = None) -> Result:
    """Test mode's answer when a real run would have work to do."""
    return Result(name=name, result=None, comment=comment, changes=dict(changes or {}))


def failed(name: str, comment: str, changes: Mapping[str, Any] | None = None) -> Result:
    return Result(name=name, result=False, comment=comment, changes=dict(changes or {}))


def warning(result: Result, warnings: Sequence[str]) -> Result:
    """Salt shows these after the run, and a flow repeats them in its result."""
    return {**result, "warnings": list(warnings)} if warnings else result


def explained(state: Callable[P, Result]) -> Callable[P, Result]:
    """Make a `SalternError` a failed state with its message, in place of a traceback.

    Salt follows `__wrapped__`, so it still checks arguments against the state's own signature.
    """

    @functools.wraps(state)
    def run(*args: P.args, **kwargs: P.kwargs) -> Result:
        try:
            return state(*args, **kwargs)
        except SalternError as error:
            result = failed(str(args[0] if args else kwargs["name"]), str(error))
            if isinstance(error, NodeFailed):
                result["failed_node"] = error.node_name
            return result

    return run


def every_time(action: Callable[P, str]) -> Callable[P, Result]:
    """A state that acts whenever it runs, and returns its comment. Test mode skips it."""

    @functools.wraps(action)
    def state(*args: P.args, **kwargs: P.kwargs) -> Result:
        name = str(args[0] if args else kwargs["name"])
        if action.__globals__["__opts__"]["test"]:
            return pending(name, "Would be carried out.")
        return succeeded(name, action(*args, **kwargs))

    return explained(state)
