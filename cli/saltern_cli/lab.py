"""`saltern lab`: seven systemd hosts and a Salt master on this machine."""

import argparse
import importlib.util
import signal
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from saltern.common.errors import SalternError

if TYPE_CHECKING:
    from saltern_lab import Lab

EXTRA_MODULES = ("rattler", "uv")
HOST_ACTIONS = {
    "stop": "cut a host's power",
    "start": "boot a stopped host",
    "freeze": "make a host hang",
    "thaw": "let a frozen host go on",
    "wipe": "reinstall a host under the same name, address and Salt key",
}


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    lab = commands.add_parser("lab", help="run a cluster's hosts on this machine")
    actions = lab.add_subparsers(metavar="ACTION", required=True)

    up = actions.add_parser("up", help="boot the hosts; runs no flow")
    up.add_argument("--images", metavar="DIR", type=Path, help="also load these image archives")
    up.add_argument(
        "--site",
        action="store_true",
        help="run the master as `salt`, with an environment, modules and a minion of its own",
    )
    up.add_argument(
        "--salt-3006", metavar="NODE", nargs="+", default=[], help="run Salt 3006 on these hosts"
    )
    up.add_argument("--kubeadm", action="store_true", help="then build a cluster with kubeadm")
    add_platform_options(up)
    up.set_defaults(run=_up)

    actions.add_parser("down", help="remove the lab; keeps the cache").set_defaults(run=_down)

    upgrade = actions.add_parser("upgrade", help="install this Saltern on the master again")
    upgrade.set_defaults(run=_upgrade)

    execute = actions.add_parser(
        "exec", help="run a command on a host", usage="%(prog)s NODE -- COMMAND [ARGUMENT ...]"
    )
    execute.add_argument("node", metavar="NODE")
    execute.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER)
    execute.set_defaults(run=_exec, wrong_call=execute.error)

    for name, summary in HOST_ACTIONS.items():
        action = actions.add_parser(name, help=summary)
        action.add_argument("node", metavar="NODE")
        action.set_defaults(run=_act_on_host, action=name)


def add_platform_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--debian", type=int, choices=(12, 13), default=12, help="the hosts' release (default: 12)"
    )
    parser.add_argument("--ipv6", action="store_true", help="give hosts and Pods only IPv6")
    parser.add_argument(
        "--dual-stack", action="store_true", help="give them both families; with --ipv6, that first"
    )


def open_lab() -> "Lab":
    """Import the lab only now, so that other commands work without its dependencies."""
    if not all(importlib.util.find_spec(module) for module in EXTRA_MODULES):
        raise SalternError("The lab needs Saltern's `lab` extra: pip install 'saltern[lab]'")
    from saltern_lab import Lab

    return Lab()


def _up(arguments: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    (lab := open_lab()).up(
        arguments.images,
        report=lambda step: print(step, flush=True),
        care=True,
        site=arguments.site,
        salt_3006=arguments.salt_3006,
        debian=arguments.debian,
        ipv6=arguments.ipv6,
        dual_stack=arguments.dual_stack,
        kubeadm=arguments.kubeadm,
    )
    if arguments.kubeadm:
        from saltern_lab.kubeadm import Kubeadm

        print("Building a cluster with kubeadm", flush=True)
        Kubeadm(lab).build()
    print("The lab is up. Try:\n  saltern lab exec admin -- salt '*' test.ping")
    return 0


def _down(arguments: argparse.Namespace) -> int:
    open_lab().down()
    return 0


def _upgrade(arguments: argparse.Namespace) -> int:
    open_lab().upgrade_saltern()
    return 0


def _exec(arguments: argparse.Namespace) -> NoReturn:
    if not arguments.command:
        arguments.wrong_call("COMMAND is required")
    open_lab().exec(arguments.node, arguments.command)


def _act_on_host(arguments: argparse.Namespace) -> int:
    getattr(open_lab(), arguments.action)(arguments.node)
    return 0
