"""Turn data into the text of files, on the master, so that a plan knows every byte beforehand."""

import functools
import json
import re
from collections.abc import Mapping

import jinja2

from saltern import paths, tree
from saltern.components.spec import File, RenderContext
from saltern.model import https_url

_UNIT_ESCAPES = str.maketrans(
    {"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
)


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(tree.root() / "salt" / "saltern"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        auto_reload=False,
    )


def template(path: str, /, **context: object) -> str:
    return _environment().get_template(path).render(context)


def document(data: object) -> str:
    """JSON, which every reader of YAML accepts, and in which text can only be text."""
    return json.dumps(data, indent=2, sort_keys=True, ensure_ascii=False) + "\n"


def unit_word(text: str) -> str:
    """One argument of `ExecStart=`, safe from systemd's splitting, specifiers and variables."""
    return f'"{text.translate(_UNIT_ESCAPES)}"'


def environment_value(text: str) -> str:
    """A value in an `EnvironmentFile=`, which has a shell's double quotes and no specifiers."""
    return '"' + re.sub(r'["\\`$]', r"\\\g<0>", text) + '"'


def unit(
    name: str,
    program: str,
    flags: Mapping[str, str],
    source: str = "files/daemon.service.j2",
    **context: object,
) -> dict[str, File]:
    words = [program, *(f"--{flag}={value}" for flag, value in sorted(flags.items()))]
    text = template(source, name=name, command=[unit_word(word) for word in words], **context)
    return {paths.unit(name): File(text)}


def shown_flags(flags: Mapping[str, str]) -> dict[str, str]:
    return {f"--{flag}": value for flag, value in flags.items()}


def api_client(context: RenderContext, component: str) -> dict[str, File]:
    """A kubeconfig that reaches the API through this node's haproxy, and the CA that it names."""
    name = context.cluster.name
    ca = paths.certificate(component, "ca")
    server = {
        "server": https_url(context.loopback, context.settings["api"]["port"]),
        "certificate-authority": ca,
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
