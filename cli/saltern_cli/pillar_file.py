"""Read a pillar file as Salt would, with no master.

No message quotes a line of the file, which may hold secrets.
"""

import argparse
import codecs
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import salt.utils.dictupdate
import salt.utils.yamlloader
import yaml

from saltern import config
from saltern.common.errors import InvalidInput
from saltern.common.model import Cluster
from saltern.config import limits, values

MAX_BYTES = 4 * 2**20
MAX_FILES = 100
_JINJA_SECONDS = 60
_TOO_DEEP = f"is nested past the limit of {limits.MAX_DEPTH} levels"
_ODD_SPACE = re.compile(r"[\u00a0\u2000-\u200b\u202f\u3000\ufeff]")
# `gpg` is accepted, but what it would decrypt stays as it is.
_RENDERERS = re.compile(r"(jinja\|)?(yaml|json)(\|gpg)?|(yaml|json)_jinja")


class _Loader(salt.utils.yamlloader.SaltYamlSafeLoader):  # type: ignore[misc]
    """Salt's YAML loader, changed to keep the spelling of each whole number."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        if node.tag != "tag:yaml.org,2002:int" or node in self.constructed_objects:
            return super().construct_object(node, deep)
        written = node.value
        number = values.Number(super().construct_object(node, deep))
        number.written, self.constructed_objects[node] = written, number
        return number


def add_root_option(parser: argparse.ArgumentParser) -> None:
    about = "the pillar root, where includes and imports start (default: the file's directory)"
    parser.add_argument("--root", metavar="DIR", type=Path, help=about)


def read(path: str | Path, root: Path | None = None, file_root: Path | None = None) -> Cluster:
    """`root` is the pillar root, from which includes and imports start. By default, the file's.

    `file_root` has the files that the pillar names by `salt://` URLs.
    """
    for option, directory in {"--root": root, "--file-root": file_root}.items():
        if directory and not directory.is_dir():
            raise InvalidInput(f"{option}: {directory} is not a directory.")
    pillar = _with_includes(Path(path), root or Path(path).parent, seen=set())
    if "saltern" not in pillar:
        close = values.nearest("saltern", map(str, pillar))
        advice = f"Is {values.show(close)} a typo?" if close else "Put the settings under one."
        raise InvalidInput(f"{path}: has no top-level `saltern:` key. {advice}")
    return config.load(pillar["saltern"], partial(_fetch, file_root) if file_root else None)


def _fetch(file_root: Path, name: str) -> bytes | None:
    path = file_root / name.partition("?")[0]
    return path.read_bytes() if path.is_file() else None


def _with_includes(path: Path, root: Path, seen: set[Path]) -> dict[Any, Any]:
    """The file's data, merged over that of the files it includes."""
    seen.add(path)
    if len(seen) > MAX_FILES:
        raise InvalidInput(f"{path}: is past the limit of {MAX_FILES} included files.")
    own = _render(path, root)
    merged: dict[Any, Any] = {}
    for name in values.list_of(values.text)(f"{path}: include", own.pop("include", None)):
        stem = (path.parent if name.startswith(".") else root) / name.replace(".", "/").lstrip("/")
        found = [file for file in (Path(f"{stem}.sls"), stem / "init.sls") if file.is_file()]
        if not found:
            raise InvalidInput(
                f"{path}: includes {values.show(name)}, but {stem}.sls is missing. If the pillar "
                "root is another directory, name it with --root."
            )
        if found[0] not in seen:
            merged = salt.utils.dictupdate.merge(merged, _with_includes(found[0], root, seen))
    return salt.utils.dictupdate.merge(merged, own) if merged else own


def _render(path: Path, root: Path) -> dict[Any, Any]:
    text = source = _read_text(path)
    shebang = re.match(r"#!(?!/)(.*)", text)
    renderers = "".join(shebang[1].split()) if shebang else "jinja|yaml"
    if not _RENDERERS.fullmatch(renderers):
        raise InvalidInput(
            f"{path}: the renderers {values.show(renderers)} cannot run offline. Use jinja|yaml."
        )
    if "jinja" in renderers and re.search(r"\{[{%#]", text):
        text = _jinja(path, root, text)
    data = _yaml(str(path) if text == source else f"{path}, after Jinja", text)
    if data is not None and not isinstance(data, dict):
        raise InvalidInput(f"{path}: is not a YAML mapping. Start it with `saltern:`.")
    return data or {}


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{path}: cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InvalidInput(f"{path}: is larger than the limit of {MAX_BYTES >> 20} MiB.")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in content:
        raise InvalidInput(
            f"{path}: is UTF-16 or binary, which Salt cannot read. Save it as UTF-8."
        )
    try:
        return re.sub(r"\r\n?", "\n", content.decode().removeprefix("\ufeff"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{path}: line {line}: is not UTF-8. Save it as UTF-8.") from None


def _jinja(path: Path, root: Path, text: str) -> str:
    program = Path(__file__).with_name("pillar_jinja.py")
    too_slow = f"{path}: its Jinja ran past the time limit. Look for a runaway loop."
    try:
        done = subprocess.run(
            [sys.executable, "-B", "-Xutf8", program, path.absolute(), root.absolute()],
            input=text.encode(),
            capture_output=True,
            timeout=_JINJA_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise InvalidInput(too_slow) from None
    if done.returncode == -signal.SIGXCPU:
        raise InvalidInput(too_slow)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InvalidInput(f"{path}: {cause or f'Jinja ended with status {done.returncode}'}")
    if len(done.stdout) > MAX_BYTES:
        raise InvalidInput(f"{path}: renders to more than the limit of {MAX_BYTES >> 20} MiB.")
    return done.stdout.decode(errors="replace")


def _yaml(where: str, text: str) -> object:
    try:
        _check_size(where, text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        raise InvalidInput(f"{where}: {_explain(error, text)}") from None
    except yaml.reader.ReaderError as error:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, found.start() if found else error.position) + 1
        raise InvalidInput(f"{where}: line {line}: holds a control character. Remove it.") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        # PyYAML's constructors raise these for a scalar that does not fit its type, like `!!int x`.
        raise InvalidInput(
            f"{where}: holds a number or !!tagged value that YAML cannot read. Put it in quotes."
        ) from None


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    problem, number = error.problem or "", error.problem_mark.line if error.problem_mark else 0
    lines = text.split("\n")
    line = "".join(lines[number : number + 1])
    if problem.startswith("found conflicting ID"):
        problem = f"the key {problem.removeprefix('found conflicting ID ')} is given twice"
    elif re.match(r" *\t", line):
        problem = "is indented with a tab. Use spaces"
    elif odd := [n for n in (number - 1, number) if _ODD_SPACE.search("".join(lines[n : n + 1]))]:
        number, problem = odd[0], "holds a no-break or invisible space. Use plain spaces"
    elif "nesting depth" in problem:
        problem = _TOO_DEEP
    elif line.startswith("```"):
        problem = "is a Markdown fence. Remove it"
    elif re.search(r"\b(alias|tag)\b", problem):
        problem = "has an unknown alias or tag. Quote a value that starts with * or !"
    elif problem.startswith(("found unacceptable key", "found unhashable key")):
        problem = "has a list or mapping as a key. Quote a value that starts with { or ["
    else:
        problem = "is not valid YAML: " + ", ".join(filter(None, [error.context, problem]))
    return f"line {number + 1}: {problem}."


def _check_size(where: str, text: str) -> None:
    """Measure the event stream, before a loader recurses into it or expands its aliases."""
    total = 0
    anchored: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, Loader=salt.utils.yamlloader.SaltYamlSafeLoader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise InvalidInput(f"{where}: an alias is inside its own anchor. Remove the loop.")
            total += anchored.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            total += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchored[anchor] = total - before
        if len(opened) > limits.MAX_DEPTH:
            raise InvalidInput(f"{where}: {_TOO_DEEP}.")
        if total > limits.MAX_VALUES:
            raise InvalidInput(
                f"{where}: is past the limit of {limits.MAX_VALUES:,} keys and values, with its "
                "aliases expanded."
            )
