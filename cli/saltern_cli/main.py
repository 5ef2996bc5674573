"""Parse the command line. Exit 0 for success, 1 for a refusal or failure, 2 for a wrong call."""

import argparse
import sys
from collections.abc import Sequence

import saltern
from saltern.common.errors import SalternError
from saltern_cli import check, demo, lab, plan, setup

COMMANDS = (setup, check, plan, demo, lab)

INTERRUPTED = 130


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="saltern", description="Run Kubernetes clusters with Salt."
    )
    parser.add_argument("--version", action="version", version=saltern.__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in COMMANDS:
        command.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = command_line().parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except SalternError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
