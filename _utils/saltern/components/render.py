"""Turn data into the text of files, on the master, so that a plan knows every byte beforehand."""

import functools
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from saltern.common import overlay, paths, tree
from saltern.common.flags import Flags, each
from saltern.common.model import https_url
from saltern.common.quoting import to_json
from saltern.components.spec import File, RenderContext

_UNIT_ESCAPES = str.maketrans(
    {"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(tree.root() / "salt" / "saltern"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.policies["json.dumps_function"] = to_json
    return environment


def template(path: str, /, **context: object) -> str:
    return _environment().get_template(path).render(context)


def document(data: object) -> str:
    """JSON, which every reader of YAML accepts, and in which text can only be text."""
    return to_json(data, indent=2, sort_keys=True) + "\n"


def unit_word(text: str) -> str:
    """One argument of `ExecStart=`, safe from systemd's splitting, specifiers and variables."""
    return f'"{text.translate(_UNIT_ESCAPES)}"'


def environment(variables: Mapping[str, str]) -> str:
    """An `EnvironmentFile=`, which has a shell's double quotes and no specifiers."""
    escaped = {name: re.sub(r'["\\`$]', r"\\\g<0>", value) for name, value in variables.items()}
    return "".join(f'{name}="{value}"\n' for name, value in escaped.items())


def unit(
    name: str,
    program: str,
    flags: Flags,
    source: str = "files/daemon.service.j2",
    mode: str = "0644",
    **context: object,
) -> dict[str, File]:
    words = [program, *(f"--{flag}={one}" for flag in sorted(flags) for one in each(flags, flag))]
    return service(name, words, source, mode, **context)


def service(
    name: str, words: Sequence[str], source: str, mode: str, **context: object
) -> dict[str, File]:
    text = template(source, name=name, command=[unit_word(word) for word in words], **context)
    return {paths.unit(name): File(text, mode)}


def shown_flags(flags: Flags) -> dict[str, str]:
    return {f"--{flag}": ",".join(given) for flag in flags if (given := each(flags, flag))}


def shown_config(config: Mapping[str, Any]) -> dict[str, str]:
    return {".".join(path): json.dumps(value) for path, value in overlay.leaves(config)}


def api_client(context: RenderContext, component: str) -> dict[str, File]:
    """A kubeconfig that reaches the API through this node's haproxy, and the CA that it names."""
    name = context.cluster.name
    ca = paths.certificate(component, "ca")
    server = {
        "server": https_url(context.loopback, context.settings["api"]["port"]),
        "certificate-authority": ca,
        **({"tls-server-name": context.api_name} if context.api_name else {}),
    }
    user = {
        "client-certificate": paths.certificate(component, "client"),
        "client-key": paths.key(component, "client"),
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": server}],
        "users": [{"name": component, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": component}}],
        "current-context": name,
    }
    return {
        ca: context.ca("kubernetes"),
        paths.kubeconfig(component): File(document(config), "0600"),
    }


def digest(*texts: str) -> str:
    """In a Pod's annotations, this makes a change of configuration roll the Pods."""
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:16]
