"""`saltern setup`: connect this machine's Salt master to the installed package."""

import argparse
import glob
import os
import pwd
from collections.abc import Iterator
from pathlib import Path

import salt.utils.yaml

from saltern.care.policy import OPTION, Policy
from saltern.common import atomic, tree
from saltern.common.errors import InvalidInput, Refused, SalternError
from saltern.record import store
from saltern_cli.master_config import FILE_NAME, Layers, Options, base_roots

HEADER = "# Written by `saltern setup`. Put your own settings in another file: Salt merges them.\n"
# The runner decides from the disk what is due, so no restart of the master puts anything off.
SCHEDULE = {
    "saltern-care": {"function": "saltern.care", "minutes": 15, "run_on_start": True},
    # Any shorter, and Salt would do all of the master's housekeeping that often.
    "saltern-heal": {"function": "saltern.heal", "minutes": 1},
}
CARE = """\
The master will take snapshots and renew certificates for every cluster that it has a record of.
To turn that off, set `saltern_care: false`. Put your own `schedule` in master.d, not in {main}.
"""
NEXT_STEPS = """\
Next:
  1. Restart the master: systemctl restart salt-master
  2. In your pillar's top file, give the file that holds `saltern:` to {master}, and to no minion.
  3. See the plan: salt-run saltern.bootstrap test=True"""


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "setup",
        help="connect this Salt master to the installed package",
        description=f"Write master.d/{FILE_NAME}, keeping your backends, pillars and schedule.",
    )
    parser.add_argument(
        "--config-dir",
        metavar="DIR",
        type=Path,
        default=Path(os.environ.get("SALT_CONFIG_DIR", "/etc/salt")),
        help="the master's configuration directory (default: %(default)s)",
    )
    parser.add_argument("--dry-run", action="store_true", help="show it, but write nothing")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    try:
        _set_up(arguments.config_dir.absolute(), tree.root(), arguments.dry_run)
    except OSError as error:
        advice = " Run this as root." if isinstance(error, PermissionError) else ""
        raise SalternError(f"{error.filename}: {error.strerror}.{advice}") from error
    return 0


def _set_up(directory: Path, source: Path, dry_run: bool) -> None:
    if not directory.is_dir():
        raise InvalidInput(f"{directory} is not a directory. Name the master's with --config-dir.")
    file = directory / "master.d" / FILE_NAME
    # No path: Salt finds these through the package's entry point, wherever that is installed.
    needed: Options = {"ext_pillar": [{"saltern_node": {}}], "fileserver_backend": ["saltern"]}
    layers = Layers.read(directory)
    options = layers.effective
    # Ours is read last, and would replace a job that the site has given the same name.
    jobs = {name: job for name, job in SCHEDULE.items() if name not in (options["schedule"] or {})}
    if jobs:
        needed["schedule"] = jobs
    policy = Policy.read(options.get(OPTION))
    text = HEADER + salt.utils.yaml.safe_dump(
        layers.with_additions(needed), default_flow_style=False
    )
    record, owner = store.root(options), _account(options["user"])

    print(f"{file}:\n", *(f"  {line}" for line in text.splitlines()), "", sep="\n")
    print(f"{record}: the record, private to {owner.pw_name}\n")
    if "saltern-care" in jobs and (policy.snapshot_interval or policy.renew):
        print(CARE.format(main=layers.main_file))
    for warning in (*_cautions(layers, needed), *_clashes(options, source)):
        print(f"Warning: {warning}\n")
    if dry_run:
        print("Nothing was written.")
        return
    # The file goes last, so that it never names something that is not there.
    changes = [_make_record(record, owner), _write(file, text, like=layers.main_file)]
    print("Written." if any(changes) else "All of this was already in place.")
    master = options.get("id") or "the master's ID (HOST_master; see `salt-run config.get id`)"
    print(NEXT_STEPS.format(master=master))


def _account(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        raise Refused(f"the master's `user` is {name!r}, which has no account here.") from None


def _cautions(layers: Layers, needed: Options) -> Iterator[str]:
    options = layers.effective
    if copied := layers.copied(needed):
        yield (
            f"Salt lets master.d replace keys of {layers.main_file}, so your {', '.join(copied)} "
            "had to be copied. After you edit them, run `saltern setup` again. Or move them to a "
            "file in master.d, where edits need no second step."
        )
    if old := [path for path in options["module_dirs"] or () if _is_other_saltern(Path(path))]:
        yield f"module_dirs has another Saltern, in {old[0]}, which Salt would load. Take it out."


def _is_other_saltern(path: Path) -> bool:
    return (path / "_runners" / "saltern.py").exists() and not path.samefile(tree.root())


def _clashes(options: Options, source: Path) -> Iterator[str]:
    """Files in the user's roots that have the name of one of Saltern's."""
    ours = {path.relative_to(source / "salt"): path for path in (source / "salt").rglob("*.*")}
    ours |= {Path(name): path for name, path in tree.node_adapters().items()}
    # Salt expands patterns in its roots.
    roots = [Path(root) for pattern in base_roots(options) for root in sorted(glob.glob(pattern))]  # noqa: PTH207
    for root in roots:
        for name_served, path in sorted(ours.items()):
            theirs = root / name_served
            if theirs.is_file() and not theirs.samefile(path):
                yield f"{theirs} shadows Saltern's salt://{name_served}."
            if path.suffix != ".sls":
                continue
            # Whatever the order of the roots, NAME.sls wins over NAME/init.sls.
            if path.name == "init.sls" and (rival := Path(f"{theirs.parent}.sls")).is_file():
                yield f"{rival} shadows Saltern's salt://{name_served}."
            if (rival := theirs.with_suffix("") / "init.sls").is_file():
                yield f"Saltern's salt://{name_served} shadows {rival}."


def _make_record(record: Path, owner: pwd.struct_passwd) -> bool:
    before = record.stat() if record.exists() else None
    if before and (before.st_uid, before.st_mode & 0o777) == (owner.pw_uid, 0o700):
        return False
    record.mkdir(mode=0o700, parents=True, exist_ok=True)
    record.chmod(0o700)
    os.chown(record, owner.pw_uid, owner.pw_gid)
    return True


def _write(file: Path, text: str, like: Path) -> bool:
    """What is copied from `like` may hold a password, so the same people may read both."""
    if file.exists() and file.read_bytes() == text.encode():
        return False
    _make_public_directory(file.parent)
    atomic.write(file, text.encode())
    if like.exists():
        model = like.stat()
        os.chown(file, model.st_uid, model.st_gid)
        file.chmod(model.st_mode & 0o666)
    else:
        file.chmod(0o644)
    return True


def _make_public_directory(path: Path) -> None:
    """The master may run as another user, whatever the umask here."""
    if not path.is_dir():
        path.mkdir()
        path.chmod(0o755)
