"""`saltern.support_bundle`: what somebody needs to diagnose a cluster, with no secret in it."""

import io
import json
import re
import tarfile
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import saltern
from saltern.common import secret_files
from saltern.common.model import Cluster
from saltern.common.wording import listed
from saltern.node.waits.redaction import MASK, Secrets
from saltern.observe.fleet import Call, Reply
from saltern.observe.master import Master
from saltern.observe.state import ObservedState
from saltern.reports.status import report, screen

_JOURNAL_LINES = 200  # of each unit, so that a node's answer fits in one event
_AT_ONCE = 50  # nodes, whose journals the master holds uncompressed
_ASKING = 120.0
# Not the stamps: the digest of a secret file lets its reader try passwords.
_FACTS = (
    *("hostname", "os", "release", "cpu", "clock_skew", "addresses", "networks", "listening"),
    *("nameservers", "sysctls", "swap", "disks", "binaries", "enabled", "running"),
)
_SECRET_KEY = re.compile(r"(?i)(secret|password|pw|token|hash)$")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^\s/@\"']+(?=@)")


def write(
    master: Master, pillar: Cluster, output: object, served: Collection[str], salt_versions: str
) -> tuple[dict[str, Any], str]:
    """As data, and as text. `served` are the directories whose files minions can fetch."""
    path, observed = secret_files.destination(output, served), report.observe(master, pillar)
    secrets, missing = _secrets(observed), list[str]()
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:

        def add(name: str, text: str) -> None:
            content = _LOGIN_IN_URL.sub(MASK, secrets.mask(text)).encode()
            entry = tarfile.TarInfo(f"{pillar.name}/{name}")
            entry.size, entry.mtime = len(content), observed.now.timestamp()
            archive.addfile(entry, io.BytesIO(content))

        status = report.describe(master, observed)
        add("status.txt", screen.render(status))
        add("status.json", _json(status))
        add("history.json", _json(master.store_of(pillar).history()))
        add("versions.txt", f"Saltern: {saltern.__version__}\n\n{salt_versions}")
        for node, journal in _journals(master, observed):
            missing += [] if journal.ok else [node]
            add(f"nodes/{node}/journal.txt", journal.silence or str(journal.value))
            for name, text in _node(observed, node):
                add(f"nodes/{node}/{name}", text)
    secret_files.create(path, buffer.getvalue())
    lines = [f"Wrote {path}. It has names and addresses, and none of Saltern's secrets."]
    lines += [f"It has no journal of {listed(missing)}."] if missing else []
    return {"path": str(path), "missing": missing}, "\n".join(lines)


def _journals(master: Master, observed: ObservedState) -> Iterator[tuple[str, Reply]]:
    def call(node: str) -> Call:
        units = (each.spec.unit for each in observed.record.assigned(node).values())
        question = {"units": [*filter(None, units), "salt-minion"], "lines": _JOURNAL_LINES}
        return Call("saltern_host.journal", question, bulky=True)

    nodes = sorted(observed.state.nodes)
    for batch in (nodes[at : at + _AT_ONCE] for at in range(0, len(nodes), _AT_ONCE)):
        replies = master.fleet.call({it: call(it) for it in batch if it in observed.hosts}, _ASKING)
        for node in batch:
            yield node, replies.get(node) or Reply(silence=observed.seen.silent[node])


def _node(observed: ObservedState, node: str) -> Iterator[tuple[str, str]]:
    """Its files as the record has them. Status names those that were changed on the host."""
    specs = {name: each.spec for name, each in observed.record.assigned(node).items()}
    yield "versions.json", _json({name: it.version for name, it in specs.items() if it.version})
    if host := observed.hosts.get(node):
        yield "host.json", _json({fact: getattr(host, fact) for fact in _FACTS})
    for spec in specs.values():
        for path, file in spec.files.items():
            yield f"files{path}", "Left out: it holds secrets.\n" if file.secret else file.text


def _secrets(observed: ObservedState) -> Secrets:
    """What a daemon could repeat in its journal, or a failed state in the history."""
    keyring = observed.record.keyring
    settings = [observed.pillar.settings, *observed.state.all_settings.values()]
    encryption = (secret for _, secret in keyring.encryption_keys)
    return Secrets([*_secret_settings(settings), *encryption, *keyring.recovery_keys])


def _secret_settings(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secret_settings(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secret_settings(item, key)
    elif isinstance(value, str) and _SECRET_KEY.search(key):
        yield value


def _json(data: object) -> str:
    return json.dumps(data, indent=2) + "\n"
