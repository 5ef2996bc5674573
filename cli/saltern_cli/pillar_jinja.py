"""Render the Jinja on standard input with Salt's engine. The arguments are its file and root.

This is a program of its own, because a template can loop for ever, eat memory or call out to the
network, and only a process can be held to limits on those.
"""

import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import salt.exceptions
import salt.utils.templates

CPU_SECONDS = 10
MEMORY_BYTES = 2**30
_NETWORK_EVENTS = ("socket.connect", "socket.send", "socket.getaddrinfo", "socket.gethostby")


class OfflineFunctions:
    """The template's `salt`. Look-ups give their default; any other function needs a master."""

    def __init__(self, name: str = "") -> None:
        self._name = name

    def __getitem__(self, name: str) -> "OfflineFunctions | Callable[..., Any]":
        dotted = f"{self._name}.{name}".lstrip(".")
        if dotted in ("pillar.get", "grains.get", "config.get"):
            return lambda key, default="", **options: default
        return OfflineFunctions(dotted)

    def __call__(self, *arguments: object, **options: object) -> NoReturn:
        raise salt.exceptions.CommandExecutionError(f"{self._name} runs only on a Salt master")


def _stay_offline(event: str, arguments: object) -> None:
    if event.startswith(_NETWORK_EVENTS):
        # Not an Exception, which Salt's network filters would swallow.
        sys.exit("the template uses the network, which is not available offline")


def _limit(kind: int, most: int) -> None:
    soft, hard = resource.getrlimit(kind)
    if soft == resource.RLIM_INFINITY or soft > most:
        resource.setrlimit(kind, (most, hard))


def main(path: str, root: str) -> None:
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_CPU, CPU_SECONDS)
    _limit(resource.RLIMIT_DATA, MEMORY_BYTES)
    sys.addaudithook(_stay_offline)
    # With no saltenv, Salt asks no file server, and looks for imports beside the path it is given.
    in_root = str(Path(root, Path(path).name))
    context = {"opts": {}, "saltenv": "", "grains": {}, "pillar": {}, "salt": OfflineFunctions()}
    try:
        text = salt.utils.templates.render_jinja_tmpl(sys.stdin.read(), context, in_root)
    except salt.exceptions.SaltRenderError as error:
        if isinstance(error.__context__, MemoryError):
            sys.exit(f"the template needs more than the limit of {MEMORY_BYTES >> 20} MiB")
        # The rest of Salt's message quotes the file, secrets included.
        cause = str(error.error).partition("\n")[0][:200]
        sys.exit(f"line {error.line_num}: {cause}" if error.line_num else cause)
    sys.stdout.write(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
