"""`saltern demo`: bootstrap a cluster in the lab, and replace a control-plane node under load."""

import argparse
import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

from saltern_cli.lab import add_platform_options, open_lab


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "demo",
        help="bootstrap a cluster on this machine and replace a node",
        description="Boot the lab, bootstrap a cluster, and replace m1 with s1 while a client "
        "keeps writing. Needs root. Leaves the cluster up.",
    )
    add_platform_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    lab = open_lab()
    from saltern_lab import demo  # Only now is the `lab` extra known to be there.

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    demo.run(
        lab,
        _own_command(),
        lambda text: print(text, end="", flush=True),
        debian=arguments.debian,
        ipv6=arguments.ipv6,
        dual_stack=arguments.dual_stack,
    )
    return 0


def _own_command() -> str:
    """What to type, in the shell that started the demo, to run this same program."""
    program = Path(sys.argv[0]).absolute()
    if shutil.which(program.name) == str(program):
        command = program.name
    elif program.parent.is_relative_to(Path.cwd()) and program.parent != Path.cwd():
        command = shlex.quote(str(program.relative_to(Path.cwd())))
    else:
        command = shlex.quote(str(program))
    return f"sudo {command}" if "SUDO_USER" in os.environ else command
