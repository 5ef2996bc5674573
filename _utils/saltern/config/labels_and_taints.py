"""Readers for labels and taints, in the forms that kubectl, kubeadm and their like use."""

import re
from collections.abc import Mapping

from saltern.common.errors import InvalidInput
from saltern.common.model import ROLE_LABEL, ROLES, ZONE_LABEL
from saltern.config import formats, values

_LABEL_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"(?:(?=[^/]{{1,253}}/){formats.DNS_NAME}/)?{_LABEL_WORD}"
_LABEL_RULE = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
_DERIVED_LABELS = {
    "kubernetes.io/hostname": "node_name",
    ZONE_LABEL: "zone",
    **{f"{ROLE_LABEL}{name}": "roles" for name in ROLES},
}

word = values.matching(_LABEL_WORD, f"a label's value: {_LABEL_RULE}")
_any_label_key = values.matching(_LABEL_KEY, f"a label's key: [DOMAIN/] and {_LABEL_RULE}")
_taint = values.matching(
    rf"{_LABEL_KEY}(?:={_LABEL_WORD})?:(?:NoSchedule|PreferNoSchedule|NoExecute)",
    "a taint: KEY[=VALUE]:EFFECT, where EFFECT is NoSchedule, PreferNoSchedule or NoExecute",
)


def _label_key(key: str, value: object) -> str:
    name = _any_label_key(key, value)
    if name in _DERIVED_LABELS:
        raise InvalidInput(f"{key}: {name} comes from `{_DERIVED_LABELS[name]}`. Set that instead.")
    return name


def _label_value(key: str, value: object) -> str:
    return "" if value is None or value == "" else word(key, value)


def labels(key: str, value: object) -> dict[str, str]:
    """A mapping, or a list of KEY=VALUE."""
    if isinstance(value, str | list | tuple):
        pairs = [entry.partition("=")[::2] for entry in values.names(key, value)]
        if len(value := dict(pairs)) < len(pairs):
            raise InvalidInput(f"{key}: gives one label two values. Keep one.")
    return values.mapping_of(_label_key, _label_value)(key, value)


def taints(key: str, value: object) -> list[str]:
    """Each is KEY[=VALUE]:EFFECT or {key, value, effect}. Or a mapping of KEY to [VALUE:]EFFECT."""
    if isinstance(value, Mapping) and value.keys() & {"key", "effect"}:
        value = [value]
    elif isinstance(value, Mapping):
        given = values.mapping_of(values.text, values.text)(key, value)
        value = [f"{name}{'=' if ':' in rest else ':'}{rest}" for name, rest in given.items()]
    found = values.set_of(_any_taint)(key, value)
    seen: dict[str, str] = {}
    for taint in found:
        first = seen.setdefault(key_and_effect(taint), taint)
        if first != taint:
            raise InvalidInput(f"{key}: {first} and {taint} share a key and an effect. Keep one.")
    return found


def key_and_effect(taint: str) -> str:
    """A Node has one taint of each."""
    return re.sub(r"=[^:]*", "", taint)


def _any_taint(key: str, value: object) -> str:
    if isinstance(value, Mapping):
        readers = {"key": values.text, "value": _label_value, "effect": values.text}
        parts = values.fields(readers)(key, value)
        value = "{key}={value}:{effect}".format_map({**dict.fromkeys(readers, ""), **parts})
    return _taint(key, value.replace("=:", ":") if isinstance(value, str) else value)
