"""The cluster, from the master's own pillar."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import salt.fileserver
import salt.pillar

from saltern import config
from saltern.common import commands
from saltern.common.errors import InvalidInput, Refused
from saltern.common.model import Cluster
from saltern.config import sources

Options = Mapping[str, Any]


def environment(opts: Options, pillarenv: str | None, saltenv: str) -> str | None:
    from_saltenv = saltenv if opts.get("pillarenv_from_saltenv") else None
    return pillarenv or opts.get("pillarenv") or from_saltenv


def environments(opts: Options) -> list[str]:
    """The pillar environments that the master's configuration names."""
    return sorted({"base", *opts["pillar_roots"], *_git_environments(opts)} - {"__env__"})


def cluster(
    opts: Options, grains: Options, pillarenv: str | None, override: Options | None = None
) -> Cluster:
    """Compiled anew: an orchestration's own pillar may be cached, or hold an outer run's."""
    pillar = _compile(opts, grains, pillarenv, override)
    if "_errors" in pillar:
        raise unrendered(pillar["_errors"])
    if not pillarenv:
        _require_one_environment(opts, grains)
    if "saltern" not in pillar:
        raise Refused(
            "the master's pillar has no `saltern` key.",
            f"In the pillar's top file, give the cluster's file to '{opts['id']}'.",
        )
    try:
        return config.load(pillar["saltern"], _fetcher(opts))
    except InvalidInput as error:
        raise Refused("\n  ".join(["the pillar is not valid:", *error.problems])) from None


def unrendered(errors: list[str]) -> Refused:
    # Salt follows a rendering error with the lines of the template, which may hold secrets.
    causes = (str(error).partition("\n")[0] for error in errors)
    return Refused("\n  ".join(["the master's pillar failed to render:", *causes]))


def _fetcher(opts: Options) -> sources.Fetch:
    server = functools.cache(lambda: salt.fileserver.Fileserver(dict(opts)))

    def fetch(name: str) -> bytes | None:
        found = server().find_file(name, commands.ROUTE.get().saltenv)["path"]
        return Path(found).read_bytes() if found else None

    return fetch


def _compile(
    opts: Options, grains: Options, pillarenv: str | None, override: Options | None = None
) -> Options:
    # Salt would start from the pillar that is already there.
    blank = {**opts, "pillar": {}, "pillarenv": pillarenv}
    compiler = salt.pillar.Pillar(
        blank, grains, opts["id"], None, pillar_override=override, pillarenv=pillarenv
    )
    return dict(compiler.compile_pillar())


def _require_one_environment(opts: Options, grains: Options) -> None:
    """With no `pillarenv`, Salt merges every environment, and so two clusters into one."""
    if len(names := environments(opts)) < 2:
        return
    defining = [name for name in names if "saltern" in _compile(opts, grains, name)]
    if len(defining) > 1:
        raise Refused(
            f"the pillar environments {', '.join(defining)} each define a cluster.",
            f"Say which one, as in pillarenv={defining[0]}.",
        )


def _git_environments(opts: Options) -> Iterator[str]:
    """A remote is `[BRANCH] URL`, alone or with a list of options."""
    for source in opts.get("ext_pillar") or ():
        for remote in source.get("git") or ():
            [(name, listed)] = remote.items() if isinstance(remote, Mapping) else [(remote, ())]
            own = {key: value for option in listed or () for key, value in option.items()}
            branch = name.split()[0] if len(name.split()) > 1 else opts["git_pillar_branch"]
            named = own.get("env") or opts.get("git_pillar_env")
            yield str(named or ("base" if branch == opts["git_pillar_base"] else branch))
