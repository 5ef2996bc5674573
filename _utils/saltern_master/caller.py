"""Who called a flow, with which arguments, and what they get to see."""

import logging
import os
import pwd
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import salt.state

from saltern.common.errors import Refused


def own_pillar() -> Mapping[str, Any]:
    """The `pillar=` of the state run that this is called from, however that run was started.

    `__pillar__` has the stored pillar mixed in, where a forgotten `target` could be lying, and
    `__opts__` has the outermost command line, if any. Salt gives a state no other way to it.
    """
    for frame, _ in traceback.walk_stack(None):
        if isinstance(run := frame.f_locals.get("self"), salt.state.State):
            given = getattr(run, "_pillar_override", False)
            if given is None or isinstance(given, Mapping):
                return dict(given or {})
            break
    raise Refused(
        "this Salt does not tell a state which arguments its own call gave.",
        "Please report this, with the output of `salt-run --versions-report`.",
    )


def user(opts: Mapping[str, Any], authenticated: str | None) -> str:
    """`authenticated` is whom Salt names: an eauth user, the reactor, or an account here."""
    account = pwd.getpwuid(os.geteuid()).pw_name
    if authenticated and authenticated not in (account, "UNKNOWN"):
        return authenticated
    if opts.get("__cli") != "salt-run":
        return account
    # `salt-run` has become the master's user by now. Linux leaves this file with root then.
    first = Path("/proc/self/environ").owner()
    return f"sudo_{os.environ['SUDO_USER']}" if "SUDO_USER" in os.environ else first


def say(text: str) -> None:
    # Standard output is Salt's, and has to stay parseable under --out=json.
    print(text, end="", file=sys.stderr, flush=True)


def is_person(opts: Mapping[str, Any]) -> bool:
    """Whether the result goes to `salt-run`'s own text output."""
    return opts.get("__cli") == "salt-run" and opts.get("output") in (None, "highstate")


def keep_out_of_log(opts: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    """Salt logs a failed state to the terminal that `salt-run` then prints it on again."""

    def demote(record: logging.LogRecord) -> bool:
        if str(record.msg) in (state["comment"], str(state["changes"])):
            record.levelno, record.levelname = logging.INFO, "INFO"
        return True

    if opts.get("__cli") == "salt-run" and state["result"] is False:
        logging.getLogger("salt.state").addFilter(demote)


def show_if_hidden(opts: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    """Most values of `state_output` leave some comments out."""
    if is_person(opts) and _is_hidden(opts, state):
        say(f"{state['comment']}\n")


def _is_hidden(opts: Mapping[str, Any], state: Mapping[str, Any]) -> bool:
    mode = str(opts.get("state_output", "full")).lower().removesuffix("_id")
    is_clean = state["result"] is True and not state["changes"]
    return (
        mode in ("terse", "filter")
        or (mode == "mixed" and state["result"] is not False)
        or (is_clean and (mode == "changes" or not opts.get("state_verbose", True)))
    )
