"""Readers for addresses, names, versions and other values with a format of their own."""

import ipaddress
import math
import re
from collections.abc import Mapping
from typing import Any

from saltern.common.errors import InvalidInput
from saltern.common.images import names_registry
from saltern.config import values
from saltern.config.values import show

DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
DNS_NAME = rf"{DNS_LABEL}(?:\.{DNS_LABEL})*"
_MAX_DNS_NAME = 253
REGISTRY_HOST = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?"
_REPOSITORY = r"[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*"
URL_CHARACTERS = r"[A-Za-z0-9._~:/%+=,\[\]-]"

port = values.integer(1, 65535)
image = values.matching(
    rf"(?a)(?:{REGISTRY_HOST}/)?{_REPOSITORY}(?::\w[\w.-]{{0,127}})?(?:@sha256:[0-9a-f]{{64}})?",
    "an image reference, such as registry.example.com/path/name:tag",
)
interface = values.matching(
    r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}", "the name of a network interface, such as eth0"
)
_sha256 = values.matching(r"(?:sha256[:=])?[0-9A-Fa-f]{64}", "a SHA-256 of 64 hexadecimal digits")
discreet_mapping = values.discreet(values.mapping, "a mapping with text keys")
_download = values.matching(
    rf"(?:https://)?{REGISTRY_HOST}/(?!/){URL_CHARACTERS}+",
    "a download's HOST/PATH, such as dl.k8s.io/release/v1.33.4/bin/linux/amd64/kubelet",
)


def version(key: str, value: object) -> str:
    if isinstance(value, float):
        raise InvalidInput(
            f"{key}: YAML read this as the number {show(value)}. Write all three parts in quotes, "
            "as 'MAJOR.MINOR.PATCH'."
        )
    written = values.text(key, value)
    found = re.fullmatch(r"[vV]?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})", written)
    if not found:
        raise InvalidInput(
            f"{key}: {show(written)} is not a release. Write all three parts in quotes, "
            "as 'MAJOR.MINOR.PATCH'."
        )
    return ".".join(str(int(part)) for part in found.groups())


def address(key: str, value: object) -> str:
    if isinstance(value, int):
        # YAML 1.1 reads 2001:0:0:0:0:0:0:1 as one number in base 60.
        raise InvalidInput(f"{key}: YAML read this as {show(value)}. Put an IP address in quotes.")
    written = values.text(key, value)
    try:
        parsed = ipaddress.ip_address(written.removeprefix("[").removesuffix("]"))
    except ValueError:
        raise InvalidInput(
            f"{key}: {show(written)} is not an IP address, such as 192.0.2.11 or 2001:db8::11."
        ) from None
    mapped = parsed.version == 6 and parsed.ipv4_mapped
    special = parsed.is_unspecified or parsed.is_multicast or str(parsed) == "255.255.255.255"
    if special or mapped or "%" in written:
        raise InvalidInput(f"{key}: {show(written)} is not the plain address of one host.")
    return str(parsed)


def network(key: str, value: object) -> str:
    written = values.text(key, value)
    try:
        parsed = ipaddress.ip_interface(written)
    except ValueError:
        parsed = None
    if parsed is None or "/" not in written or "%" in written:
        raise InvalidInput(f"{key}: {show(written)} is not one range, written as ADDRESS/PREFIX.")
    if parsed.ip != parsed.network.network_address:
        raise InvalidInput(
            f"{key}: {show(written)} does not start its range. Did you mean '{parsed.network}'?"
        )
    return str(parsed.network)


def dns_name(key: str, value: object) -> str:
    written = values.text(key, value)
    name = written.lower().removesuffix(".")
    numeric = name.rpartition(".")[2].isdigit()
    if numeric or len(name) > _MAX_DNS_NAME or not re.fullmatch(DNS_NAME, name):
        raise InvalidInput(
            f"{key}: {show(written)} is not a DNS name. Use letters, digits, '-' and '.', "
            "with no scheme or port."
        )
    return name


def host(key: str, value: object) -> str:
    """A DNS name or an IP address."""
    written = values.text(key, value)
    if written.count(":") > 1 or re.fullmatch(r"[0-9.]+", written):
        return address(key, value) if "/" not in written else dns_name(key, value)
    return dns_name(key, written)


def certificate_name(key: str, value: object) -> str:
    written = values.text(key, value)
    return "*." + dns_name(key, written[2:]) if written.startswith("*.") else host(key, value)


def registry(key: str, value: object) -> str:
    written = without_credentials(key, value).rstrip("/")
    if not re.fullmatch(rf"{REGISTRY_HOST}(?:/{_REPOSITORY})?", written):
        raise InvalidInput(f"{key}: {show(written)} is not HOST[:PORT][/PATH], with no scheme.")
    if not names_registry(written.partition("/")[0]):
        raise InvalidInput(
            f"{key}: {show(written)} would be read as an account on Docker Hub. Give the host's "
            "full name, or its port."
        )
    return written


def mirror(key: str, value: object) -> str:
    written = without_credentials(key, value)
    scheme, _, rest = written.partition("://")
    scheme, rest = scheme.lower(), rest.rstrip("/")
    start = {"http": REGISTRY_HOST, "https": REGISTRY_HOST, "salt": r"[\w.-]+", "file": ""}
    if scheme not in start or not (
        rest and re.fullmatch(rf"(?a){start[scheme]}(?:/{URL_CHARACTERS}+)?", rest)
    ):
        raise InvalidInput(
            f"{key}: {show(written)} is not the http://, https://, salt:// or file:/// URL of a "
            "directory."
        )
    return f"{scheme}://{rest}"


def without_credentials(key: str, value: object) -> str:
    if isinstance(value, str) and ("@" in value or "?" in value):
        raise InvalidInput(
            f"{key}: must hold no credentials or query, since every node and log would see them."
        )
    return values.text(key, value)


checksums = values.mapping_of(
    lambda key, value: _download(key, value).removeprefix("https://"),
    lambda key, value: _sha256(key, value)[-64:].lower(),
)


def count_or_share(key: str, value: object) -> int | str:
    written = str(value).strip() if isinstance(value, str | int) else ""
    found = re.fullmatch(r"([0-9]{1,6}) ?(%?)", written)
    if not found or int(found[1]) == 0 or (found[2] and int(found[1]) > 100):
        raise InvalidInput(
            f"{key}: expected a count from 1, or a share from '1%' to '100%', not {show(value)}."
        )
    return f"{int(found[1])}%" if found[2] else int(found[1])


def plain(key: str, value: object) -> Any:
    """Another program's configuration, copied as plain JSON data. Messages show none of it."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str) and not re.search("[\ud800-\udfff]", value):
        return str(value)
    if isinstance(value, values.Number) and value.written.replace("_", "") != str(value):
        raise InvalidInput(
            f"{key}: holds a number that YAML changes, such as 0644 or 1:30. Put it in quotes, "
            "or write it in plain decimal."
        )
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, list | tuple):
        return [plain(key, item) for item in value]
    if isinstance(value, Mapping):
        if not all(isinstance(name, str) for name in value):
            raise InvalidInput(f"{key}: holds a key that YAML did not read as text. Quote it.")
        return {plain(key, name): plain(key, value[name]) for name in sorted(value)}
    raise InvalidInput(f"{key}: holds a value that JSON cannot carry. Write it as quoted text.")


def plain_mapping(key: str, value: object) -> dict[str, Any]:
    return dict(plain(key, discreet_mapping(key, value)))


def audit_policy(key: str, value: object) -> dict[str, Any]:
    policy = plain_mapping(key, value)
    if not isinstance(policy.get("rules"), list) or not policy["rules"]:
        raise InvalidInput(f"{key}: needs a list of `rules`, such as [{{level: Metadata}}].")
    return values.mapping(key, {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", **policy})
