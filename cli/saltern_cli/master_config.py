"""What a Salt master's configuration needs added, so that it has Saltern and loses nothing.

Salt reads three layers: `master`, the files in `master.d`, and the files that `master` includes.
Within a layer, lists and mappings are merged. A key in a later layer replaces the earlier one's.
"""

import glob
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import salt.config
import salt.utils.yaml
import yaml

from saltern.common.errors import InvalidInput, Refused

Options = dict[str, Any]

# Last in its directory, so that the user's own backends are searched first.
FILE_NAME = "zz-saltern.conf"
_LISTS = ("ext_pillar", "fileserver_backend", "module_dirs")


@dataclass(frozen=True)
class Layers:
    """The user's own configuration: everything but the file that Saltern writes."""

    main: Options
    drop_ins: Options
    included: Options
    main_file: Path

    @classmethod
    def read(cls, directory: Path) -> "Layers":
        main_file = directory / "master"
        main = _read(main_file) if main_file.exists() else {}
        default = salt.config.DEFAULT_MASTER_OPTS["default_include"]
        if main.get("default_include", default) != default:
            raise Refused(
                f"{main_file} sets default_include, so Salt would not read master.d/{FILE_NAME}.",
                "List those files under `include` instead.",
            )
        drop_ins = sorted(path for path in directory.glob(default) if path.name != FILE_NAME)
        for path in drop_ins:
            # Salt would log an error in it, and go on without the file.
            if _read(path).get("schedule", {}) is None:
                # Merged with another one, it keeps the master from starting or ends every job.
                raise InvalidInput(f"{path}: schedule is empty. Delete it, or write {{}}.")

        def merged(patterns: object) -> Options:
            return dict(salt.config.include_config(patterns, str(main_file), verbose=False))

        escaped = [glob.escape(str(path)) for path in drop_ins]
        return cls(main, merged(escaped), merged(main.get("include")), main_file)

    @property
    def effective(self) -> Options:
        return {**salt.config.DEFAULT_MASTER_OPTS, **self.main, **self.drop_ins, **self.included}

    def copied(self, keys: Iterable[str]) -> list[str]:
        """Those of `keys` that `master` sets, and that a drop-in has to repeat or would hide."""
        later = self.drop_ins | self.included
        return [key for key in keys if self.main.get(key) and key not in later]

    def with_additions(self, needed: Options) -> Options:
        """The content of a drop-in that adds `needed`."""
        self._require_not_overridden(needed)
        theirs = self.effective
        hidden = {key: None if key in self.drop_ins else theirs.get(key) for key in needed}
        content = {key: _joined(hidden[key], needed[key]) for key in needed}
        return {key: value for key, value in content.items() if key not in self.included}

    def _require_not_overridden(self, needed: Options) -> None:
        lacking = {
            key: value
            for key, value in needed.items()
            if key in self.included and not _contains(self.included[key], value)
        }
        if lacking:
            raise Refused(
                f"a file that {self.main_file} includes sets {', '.join(lacking)}, and Salt lets "
                "it override master.d.",
                "Move that file to master.d, or add this to it, and run this again:\n\n"
                + yaml.safe_dump(lacking),
            )


def base_roots(options: Mapping[str, Any]) -> list[str]:
    roots = options["file_roots"] or {}
    catch_all = [path.replace("__env__", "base") for path in roots.get("__env__") or []]
    return list(roots.get("base", catch_all) or [])


def _joined(theirs: Any, ours: list[Any] | Options) -> list[Any] | Options:
    if isinstance(ours, dict):
        return {**(theirs or {}), **ours}
    return [*(theirs or []), *(item for item in ours if item not in (theirs or []))]


def _contains(whole: Collection[Any] | None, part: Iterable[Any]) -> bool:
    return all(item in (whole or []) for item in part)


def _read(path: Path) -> Options:
    try:
        options = salt.utils.yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}: line {mark.line + 1}" if mark else path
        raise InvalidInput(f"{where}: is not valid YAML.") from None
    if not isinstance(options, dict):
        raise InvalidInput(f"{path}: is not a YAML mapping.")
    roots = options.get("file_roots") or {}
    if not isinstance(roots, dict):
        raise InvalidInput(f"{path}: file_roots must map environments to lists of directories.")
    if not isinstance(options.get("schedule"), dict | None):
        raise InvalidInput(f"{path}: schedule must map names to jobs.")
    lists = {key: options.get(key) for key in _LISTS}
    lists |= {f"file_roots.{name}": directories for name, directories in roots.items()}
    if wrong := [key for key, value in lists.items() if not isinstance(value, list | None)]:
        raise InvalidInput(f"{path}: {key} must be a list." for key in wrong)
    return options
