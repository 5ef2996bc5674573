"""Dex's connectors, clients and users. They hold secrets, so no message shows any part of them."""

import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from saltern.common.errors import InvalidInput
from saltern.common.model import Settings, dex_enabled
from saltern.config import formats, values

_BCRYPT_COSTS = range(10, 17)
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
    for index, user in enumerate(dex["static_users"]):
        if int(user["hash"].split("$")[2]) not in _BCRYPT_COSTS:
            yield (
                f"dex.static_users[{index}].hash: Dex takes a bcrypt cost from 10 to 16. "
                "Make it with `htpasswd -nBC 10 USER`."
            )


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
