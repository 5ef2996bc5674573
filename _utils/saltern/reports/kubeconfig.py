"""Kubeconfigs for people: one that logs in through Dex, or one with a certificate of its own."""

import base64
from collections.abc import Collection, Mapping
from typing import Any

import yaml

from saltern.checks import clocks
from saltern.common import pki, secret_files
from saltern.common.commands import orchestrate, runner
from saltern.common.errors import InvalidInput, SalternError
from saltern.common.model import CONTROL_PLANE, Cluster, dex_enabled, https_url
from saltern.components import addon_values
from saltern.config import values
from saltern.engine import history
from saltern.observe.master import Master, now
from saltern.observe.observation import Observer
from saltern.record.contents import Record

_DEFAULT_DAYS, _MOST_DAYS = 1, 90
_RESERVED, _MASTERS = "system:", "system:masters"


def for_login(record: Record) -> str:
    """The kubeconfig that logs in through Dex. It holds no secret."""
    cluster = _running(record)
    if not dex_enabled(cluster.settings):
        raise SalternError(
            f"Cluster {cluster.name} has no Dex to log in to. Add a connector or a static user "
            f"under `dex` in the pillar, then run:\n  {orchestrate('update')}\n"
            f"Or issue a certificate:\n  {runner('kubeconfig', user='NAME', output='PATH')}"
        )
    login = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "IfAvailable",
        "installHint": "Logging in needs the kubelogin plugin: kubectl krew install oidc-login",
        "command": "kubectl",
        "args": [
            "oidc-login",
            "get-token",
            f"--oidc-issuer-url={addon_values.dex_issuer(cluster)}",
            f"--oidc-client-id={cluster.settings['dex']['client_id']}",
            *(f"--oidc-extra-scope={scope}" for scope in ("email", "groups", "offline_access")),
            f"--certificate-authority-data={_encoded(record.keyring.bundle('kubernetes'))}",
        ],
    }
    return _document(record, "oidc", {"exec": login})


def write(
    master: Master,
    pillar: Cluster,
    record: Record,
    given: Mapping[str, object],
    served: Collection[str],
) -> tuple[dict[str, Any], str]:
    """Write the one that `given` asks for. Return what was written: as data, and as text.

    `served` are the directories whose files minions can fetch.
    """
    asked = _read(given)
    # One that logs in through Dex holds no secret.
    path = secret_files.destination(asked["output"], served if asked["user"] else ())
    if asked["user"] is None:
        secret_files.create(path, for_login(record).encode())
        return {"path": str(path)}, f"Wrote {path}, which logs in through Dex."
    # The API servers are the ones that judge it. It may be needed most when no minion answers.
    servers = record.state.holders(CONTROL_PLANE)
    hosts = Observer(master.fleet).observe(servers, {"kubectl": {}}).hosts
    clocks.require_agreement(pillar, hosts, recipients=())
    ca, key, issued = record.keyring.authorities["kubernetes"], pki.new_private_key(), now()
    identity = pki.Identity("kubernetes", asked["user"])
    certificate = ca.issue(identity, pki.public_key_of(key), issued, asked["days"], asked["groups"])
    user = {"client-certificate-data": _encoded(certificate), "client-key-data": _encoded(key)}
    secret_files.create(path, _document(record, asked["user"], user).encode())
    try:
        whom = history.save_kubeconfig(
            master.store_of(pillar), master.jid, master.user, asked, issued, ca.key_id
        )
    except OSError as error:
        path.unlink()  # none may exist that the history lacks
        raise SalternError(f"Cannot write {error.filename}: {error.strerror}.") from None
    lines = [f"Wrote {path} for {whom}. Only a rotation of the CAs revokes it."]
    if not hosts:
        lines.append("Warning: no control-plane node answers, so the clocks were not compared.")
    if _MASTERS in asked["groups"]:
        lines.append(f"Warning: {_MASTERS} may do anything, and no role binding can change that.")
    about = {key: asked[key] for key in ("user", "groups")}
    about["expires"] = pki.expiry(certificate).isoformat()
    return {"path": str(path), **about}, "\n".join(lines)


def _read(given: Mapping[str, object]) -> dict[str, Any]:
    asked = {
        "user": values.optional(_name)("user", given["user"]),
        "groups": values.names("groups", given["groups"], _name),
        "days": values.optional(values.integer(1, _MOST_DAYS))("days", given["days"]),
        "output": values.optional(values.text)("output", given["output"]),
    }
    if asked["user"] is None and (asked["groups"] or asked["days"]):
        raise InvalidInput("user: is required with groups or days. Say whom the kubeconfig is for.")
    return {**asked, "days": asked["days"] or _DEFAULT_DAYS}


def _name(key: str, value: object) -> str:
    name = values.text(key, value)
    if name.startswith(_RESERVED) and (key == "user" or name != _MASTERS):
        raise InvalidInput(
            f"{key}: {values.show(name)} is one of Kubernetes' own names. Use another."
        )
    return name


def _running(record: Record) -> Cluster:
    """The cluster with its recorded settings, and without pending edits to the pillar."""
    return record.state.as_cluster(record.state.settings_id, options={})


def _document(record: Record, login: str, credentials: Mapping[str, Any]) -> str:
    cluster = _running(record)
    name, user = cluster.name, f"{cluster.name}-{login}"
    server = {
        "server": https_url(cluster.external_name, cluster.settings["api"]["port"]),
        "certificate-authority-data": _encoded(record.keyring.bundle("kubernetes")),
    }
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": server}],
            "users": [{"name": user, "user": credentials}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
            "current-context": name,
        },
        sort_keys=False,
    )


def _encoded(pem: str) -> str:
    return base64.b64encode(pem.encode()).decode()
