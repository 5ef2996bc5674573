"""Running helm for one chart. Its values and its login are in no argument and no message."""

import base64
import contextlib
import hashlib
import json
import math
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError, TimedOut
from saltern.common.quoting import to_json
from saltern.node.addons import manifest
from saltern.node.addons.release import Release
from saltern.node.kube.kubectl import LAST_CALL, Kubectl
from saltern.node.waits.redaction import Secrets

# As `kubectl apply` does for a manifest, these take a field back from whoever has edited it.
_APPLYING = ("--server-side=true", "--force-conflicts")


@dataclass(frozen=True)
class Chart:
    """An add-on's file on an admin node."""

    name: str
    namespace: str
    chart: str  # its URL
    archive: str | None = field(default=None, repr=False)  # in base64, if that is a salt:// URL
    version: str | None = None
    values: Mapping[str, Any] = field(default_factory=dict, repr=False)
    helm: str = "helm"
    ca: str | None = None
    logins: Mapping[str, str] = field(default_factory=dict, repr=False)  # host -> USER:PASSWORD
    proxy: Mapping[str, str] = field(default_factory=dict, repr=False)  # its variables

    @property
    def digest(self) -> str:
        what = [self.archive or self.chart, self.version, self.values]
        return hashlib.sha256(json.dumps(what, sort_keys=True).encode()).hexdigest()[:32]

    def release(self, kubectl: Kubectl, deadline: Deadline) -> Release:
        return Release(kubectl, deadline, self.namespace, self.name)

    def masked(self, words: str) -> str:
        plain = [*_texts(self.values), *self.logins.values()]
        encoded = [base64.b64encode(text.encode()).decode() for text in plain]
        return Secrets([*plain, *encoded]).mask(words)


def addon_in(path: str, text: str) -> Chart | str:
    """A chart, or a manifest's text."""
    return Chart(**json.loads(text)) if path.endswith(".json") else text


def upgrade(release: Release, chart: Chart, *options: str) -> str:
    """Install or upgrade it. helm waits only for hooks: it would count Pods on dead nodes too."""
    with _workspace(chart) as (directory, environment):
        source = [chart.chart, *([f"--version={chart.version}"] if chart.version else [])]
        if chart.archive:
            (directory / "chart.tgz").write_bytes(base64.b64decode(chart.archive))
            source = [str(directory / "chart.tgz")]
        if chart.ca:
            (directory / "ca.crt").write_text(chart.ca)
            source.append(f"--ca-file={directory}/ca.crt")
        words = ("--install", "--create-namespace", "--reset-values", "--values=-", *_APPLYING)
        return _run(release, chart, environment, "upgrade", *source, *words, *options)


def roll_back(release: Release, chart: Chart, number: int, *options: str) -> None:
    with _workspace(chart) as (_, environment):
        words = (str(number), "--history-max=10", *_APPLYING)
        _run(release, chart, environment, "rollback", *words, *options)


def uninstall(release: Release, helm: str) -> None:
    with _workspace(chart := Chart(release.name, release.namespace, "", helm=helm)) as (_, own):
        _run(release, chart, own, "uninstall", "--ignore-not-found")


@contextlib.contextmanager
def _workspace(chart: Chart) -> Iterator[tuple[Path, dict[str, str]]]:
    """A home of its own, so that root's repositories, logins and plugins do not apply."""
    with tempfile.TemporaryDirectory(prefix="saltern-helm-") as name:
        auths = {
            host: {"auth": base64.b64encode(login.encode()).decode()}
            for host, login in chart.logins.items()
        }
        (logins := Path(name, "logins.json")).write_text(json.dumps({"auths": auths}))
        yield Path(name), {"HOME": name, "HELM_REGISTRY_CONFIG": str(logins), **chart.proxy}


def _run(
    release: Release, chart: Chart, environment: Mapping[str, str], verb: str, *words: str
) -> str:
    seconds = math.ceil(max(release.deadline.remaining, LAST_CALL))
    where = (f"--kubeconfig={release.kubectl.kubeconfig}", f"--namespace={release.namespace}")
    try:
        done = subprocess.run(
            [chart.helm, verb, release.name, *words, *where, f"--timeout={seconds}s"],
            input=to_json(chart.values),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=environment,
            timeout=seconds + 2 * LAST_CALL,  # each hook gets the whole of helm's own
        )
    except subprocess.TimeoutExpired:
        raise TimedOut(f"helm {verb} of {release.title} took over {seconds} s.") from None
    except OSError as error:
        raise SalternError(f"Cannot run {chart.helm}: {error.strerror}.") from None
    if done.returncode:
        complaint = chart.masked(done.stderr.rpartition("Error: ")[2].strip())
        raise SalternError(f"helm {verb} of {release.title}: {manifest.shortened(complaint, [])}")
    return done.stdout


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        yield str(value)
