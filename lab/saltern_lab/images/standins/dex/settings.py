"""Dex's config file, and the faults for which Dex refuses it."""

import base64
import json
import os
import re
from pathlib import Path
from typing import Any

from ..process import Fatal

# These ask their provider as they open.
DISCOVERING = ("google", "oidc", "openshift")
BCRYPT_HASH = re.compile(r"\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}")


def load(path: Path) -> dict[str, Any]:
    try:
        config: dict[str, Any] = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        raise Fatal(f"failed to read {path}, which the stand-in takes as JSON: {error}") from error
    for user in config.get("staticPasswords") or []:
        user["hash"] = _hash(user)
    for client in config.get("staticClients") or []:
        for field in ("id", "secret"):
            if variable := client.get(f"{field}Env"):
                client[field] = os.environ.get(variable, "")
    if found := problems(config):
        raise Fatal("invalid config: " + "; ".join(found))
    closed = [it["id"] for it in config.get("connectors") or [] if it["type"] in DISCOVERING]
    goes_on = os.environ.get("DEX_CONTINUE_ON_CONNECTOR_FAILURE") != "false"
    has_other = config.get("enablePasswordDB") or len(closed) < len(config.get("connectors") or [])
    if closed and not (goes_on and has_other):
        raise Fatal(f"failed to open connector {closed[0]}: the stand-in reaches no provider")
    return config


def problems(config: dict[str, Any]) -> list[str]:
    web, local = config.get("web") or {}, config.get("enablePasswordDB")
    connectors = config.get("connectors") or []
    users, clients = config.get("staticPasswords") or [], config.get("staticClients") or []
    faults = {
        "no issuer specified in config file": not config.get("issuer"),
        "no storage supplied in config file": not config.get("storage"),
        "must supply a HTTP/HTTPS address to listen on": not (web.get("http") or web.get("https")),
        "no cert specified for HTTPS": web.get("https") and not web.get("tlsCert"),
        "no private key specified for HTTPS": web.get("https") and not web.get("tlsKey"),
        "no connectors specified": not (connectors or local),
        "cannot specify static passwords without enabling password db": users and not local,
        "malformed bcrypt hash": not all(BCRYPT_HASH.fullmatch(user["hash"]) for user in users),
        "a connector needs an id, a type and a name": not all(
            connector.get(field) for connector in connectors for field in ("id", "type", "name")
        ),
        "a client needs an id and a name": not all(
            client.get(field) for client in clients for field in ("id", "name")
        ),
        "a client that is not public needs a secret": not all(
            client.get("public") or client.get("secret") for client in clients
        ),
    }
    return [fault for fault, present in faults.items() if present]


def _hash(user: dict[str, Any]) -> str:
    """Dex takes the hash as it is, in base64, or from a variable."""
    text: str = user.get("hash") or os.environ.get(user.get("hashFromEnv", ""), "")
    try:
        return base64.b64decode(text, validate=True).decode()
    except ValueError:
        return text
