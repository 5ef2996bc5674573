"""Dex's connectors, clients and users. They hold secrets, so no message shows any part of them."""

import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from saltern.common import overlay
from saltern.common.errors import InvalidInput
from saltern.common.model import Settings, dex_enabled
from saltern.config import formats, values

_BCRYPT_COSTS = range(10, 17)
# Dex's connectors, each with the settings without which it cannot open.
_REQUIRED: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(("authproxy", "bitbucket-cloud", "gitea", "github", "gitlab", "google"), ()),
    **dict.fromkeys(("keystone", "linkedin", "microsoft", "mockCallback", "oauth"), ()),
    **dict.fromkeys(("saml", "samlExperimental"), ("ssoURL", "usernameAttr", "emailAttr")),
    **dict.fromkeys(("oidc", "openshift"), ("issuer",)),
    "atlassian-crowd": ("baseURL",),
    "ldap": ("host", "userSearch.baseDN", "userSearch.username"),
    "mockPassword": ("username", "password"),
}
# The fields that YAML is likely to give another type than Dex reads.
_TYPES = {
    (str, "text. Put it in quotes"): re.compile(
        r"(?i)client(ID|Secret)|bindPW|(keystone)?password|tenant|name|org|redirectURI"
    ),
    (list, "a list. Put it in [brackets]"): re.compile(
        r"(?i)\w*redirectURIs|trustedPeers|scopes|allowedGroups|hostedDomains|orgs|teams|rootCAs"
    ),
    (bool, "true or false, with no quotes"): re.compile(
        r"(?i)public|insecure\w+|startTLS|loadAllGroups|getUserInfo|useLoginAsID"
    ),
}
Entry = dict[str, Any]


_line = values.discreet(values.text, "one line of text")
_USER: Mapping[str, values.Reader[Any]] = {
    "email": values.discreet(values.matching(r"[^@\s]+@[^@\s]+", ""), "an email address"),
    "groups": values.discreet(values.set_of(values.text), "a list of names"),
    "hash": values.discreet(
        values.matching(r"\$2[abxy]?\$[0-9]{2}\$[./A-Za-z0-9]{53}", ""),
        "a bcrypt hash of 60 characters, as `htpasswd -nBC 10 USER` prints after the colon",
    ),
    "user_id": values.optional(_line),
    "username": _line,
}


def _passed_through(*required: str) -> values.Reader[Entry]:
    def read(key: str, value: object) -> Entry:
        entry = formats.plain_mapping(key, value)
        problems = values.Problems()
        for name in required:
            entry[name] = problems.read(_line, f"{key}.{name}", entry.get(name))
        problems.raise_any()
        return entry

    return read


def _user(key: str, value: object) -> Entry:
    given = formats.discreet_mapping(key, value)
    problems = values.Problems()
    for name in given:
        if name not in _USER:
            # Without the space after its colon, `hash:SECRET` is all key.
            shown = f" '{name}'" if re.fullmatch(r"[A-Za-z_]{1,16}", name) else ""
            problems.append(f"{key}: unknown key{shown}. {values.suggestion(name, _USER)}")
    user = {
        name: problems.read(reader, f"{key}.{name}", given.get(name))
        for name, reader in _USER.items()
    }
    problems.raise_any()
    derived = str(uuid.uuid5(uuid.NAMESPACE_URL, f"mailto:{user['email']}".lower()))
    return {**user, "user_id": user["user_id"] or derived}


def _entries(
    reader: values.Reader[Entry], unique: Mapping[str, Callable[[str], str]]
) -> values.Reader[list[Entry]]:
    def read(key: str, value: object) -> list[Entry]:
        if value is not None and not isinstance(value, list | tuple):
            raise InvalidInput(f"{key}: must be a list. Start each entry with '- '.")
        entries = values.list_of(reader)(key, value)
        problems = values.Problems()
        for field, fold in unique.items():
            seen: dict[str, int] = {}
            for index, entry in enumerate(entries):
                first = seen.setdefault(fold(entry[field]), index)
                if first != index:
                    problems.append(f"{key}[{index}]: has the same {field} as {key}[{first}].")
        problems.raise_any()
        return entries

    return read


connectors = _entries(_passed_through("type", "id", "name"), {"id": str})
clients = _entries(_passed_through("id"), {"id": str})
static_users = _entries(_user, {"email": str.lower, "user_id": str})
groups = values.mapping_of(
    values.text, values.set_of(values.matching(r"[^/%]+", "the name of a ClusterRole"))
)


def obstacles(settings: Settings) -> Iterator[str]:
    """What Dex exits on, or refuses every login for."""
    dex = settings["dex"]
    for index, client in enumerate(dex["clients"] if dex_enabled(settings) else ()):
        if not client.get("name"):
            yield f"dex.clients[{index}]: needs a `name`, or Dex does not start."
        if not (client.get("secret") or client.get("public")):
            yield f"dex.clients[{index}]: without a `secret` or `public: true`, Dex exits."
        elif not isinstance(client.get("secret") or "", str):
            yield f"dex.clients[{index}].secret: must be text, or Dex exits. Put it in quotes."
        if client.get("secretEnv") or client.get("idEnv"):
            yield f"dex.clients[{index}]: Dex's Pod has no variables. Delete secretEnv and idEnv."
        yield from _mistyped(f"dex.clients[{index}]", {**client, "secret": None})
    for index, connector in enumerate(dex["connectors"]):
        yield from _connector(f"dex.connectors[{index}]", connector)
    for index, user in enumerate(dex["static_users"]):
        if int(user["hash"].split("$")[2]) not in _BCRYPT_COSTS:
            yield (
                f"dex.static_users[{index}].hash: Dex takes a bcrypt cost from 10 to 16. "
                "Make it with `htpasswd -nBC 10 USER`."
            )


def _connector(key: str, connector: Entry) -> Iterator[str]:
    kind, config = connector["type"], connector.get("config") or {}
    if kind not in _REQUIRED:
        yield f"{key}.type: Dex has no such connector. {values.suggestion(kind, _REQUIRED)}"
    elif not isinstance(config, dict):
        yield f"{key}.config: must be a mapping, or Dex exits."
    else:
        # Dex matches the names of fields in any case.
        given = {".".join(path).lower() for path, value in overlay.leaves(config) if value}
        for name in (name for name in _REQUIRED[kind] if name.lower() not in given):
            yield f"{key}.config: needs `{name}`, or Dex cannot open the connector."
        yield from _mistyped(f"{key}.config", config)


def _mistyped(key: str, entry: Entry) -> Iterator[str]:
    for path, value in overlay.leaves(entry):
        kind, cure = next(
            (it for it, names in _TYPES.items() if names.fullmatch(path[-1])), (object, "")
        )
        if value is not None and not isinstance(value, kind):
            yield f"{key}.{path[-1]}: Dex exits unless this is {cure}."


def warnings(settings: Settings) -> Iterator[str]:
    dex = settings["dex"]
    for name in ("clients", "groups"):
        if dex[name] and not dex_enabled(settings):
            yield f"dex.{name}: has no effect, since Dex is off without a connector or static user."
    for index, connector in enumerate(dex["connectors"] if dex["groups"] else ()):
        own = connector["config"] if isinstance(connector.get("config"), dict) else {}
        if connector["type"] == "github" and not any(
            map(own.get, ("org", "orgs", "loadAllGroups"))
        ):
            yield (
                f"dex.connectors[{index}]: GitHub gives no groups without `orgs` or "
                "`loadAllGroups`, so dex.groups matches none of its users."
            )
