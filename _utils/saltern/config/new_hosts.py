"""Readers for `user_data`. What they accept is printed for a host's metadata, so it is public."""

import base64
import ipaddress
import re
from collections.abc import Mapping
from typing import Any

from saltern.common.errors import InvalidInput
from saltern.config import formats, values
from saltern.config.values import Problems, child, show

_KEY_TYPES = (
    "ssh-ed25519",
    "ssh-rsa",
    *(f"ecdsa-sha2-nistp{bits}" for bits in (256, 384, 521)),
    "sk-ssh-ed25519@openssh.com",
    "sk-ecdsa-sha2-nistp256@openssh.com",
)
_PRIVATE = re.compile(r"PRIVATE KEY|PuTTY-User-Key-File|b3BlbnNzaC1rZXktdjE")  # "openssh-key-v1"
_ARMORED = re.compile(
    r"-----BEGIN PGP PUBLIC KEY BLOCK-----\n.+\n-----END PGP PUBLIC KEY BLOCK-----", re.DOTALL
)
_LEAST_JOURNAL = 16 * 2**20

_repository = values.matching(
    r"(?a)(?:https?://|file:/)[\w.~:/%+=,\[\]-]+ +(?:[\w./-]*/|[\w./-]*\w(?: +[\w./-]+)+)",
    "an apt repository. Write 'URL SUITE COMPONENT', as in 'https://apt.example.com stable main'",
)
_release = values.matching(
    r"[vV]?3[0-9]{3}(?:\.[0-9]{1,3})?", "a release of Salt. Write one such as '3006' or '3006.9'"
)


def _refuse_private(key: str, value: object, advice: str) -> None:
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, str) and _PRIVATE.search(part) for part in parts):
        raise InvalidInput(f"{key}: holds a private key, which must stay secret. {advice}")


def ssh_keys(key: str, value: object) -> list[str]:
    """A list of public keys, or text with one on each line."""
    _refuse_private(key, value, "Give the line from its .pub file instead.")
    if isinstance(value, str):
        lines = (line.strip() for line in value.splitlines())
        value = [line for line in lines if line and not line.startswith("#")]
    return list(dict.fromkeys(values.list_of(_ssh_key)(key, value)))


def _ssh_key(key: str, value: object) -> str:
    advice = "Give the whole line from a .pub file, as 'ssh-ed25519 AAAA... COMMENT', in quotes."
    words = value.split() if isinstance(value, str) else []
    if not words or words[0] not in _KEY_TYPES:
        # Other text could be part of a private key, or a password.
        harmless = not words or words[0].startswith("ssh-") or words[0].endswith(".pub")
        shown = show(words[0] if words else value) if harmless else "this text, which is not shown,"
        raise InvalidInput(f"{key}: {shown} is not a public key that OpenSSH accepts. {advice}")
    if len(words) < 2 or not _is_whole(words[0], words[1]):
        raise InvalidInput(f"{key}: this {words[0]} key is cut short or damaged. {advice}")
    if len(str(value).strip().splitlines()) > 1:
        raise InvalidInput(f"{key}: this {words[0]} key has a second line. Give one key an item.")
    return values.text(key, " ".join(words))


def _is_whole(kind: str, encoded: str) -> bool:
    """A key is a run of fields, each after its length. The first repeats the key's type."""
    try:
        rest = base64.b64decode(encoded, validate=True)
    except ValueError:
        return False
    fields: list[bytes] = []
    while rest:
        end = 4 + int.from_bytes(rest[:4], "big")
        if end > len(rest) or len(fields) > 3:
            return False
        fields.append(rest[4:end])
        rest = rest[end:]
    expected = (2 if "ed25519" in kind else 3) + kind.startswith("sk-")
    return len(fields) == expected and fields[0] == kind.encode()


def journal_size(key: str, value: object) -> str:
    written = value.strip().upper() if isinstance(value, str) else ""
    found = re.fullmatch(r"([0-9]{1,6}) ?([KMGT])(?:I?B|I)?", written)
    if not found or int(found[1]) * 1024 ** ("KMGT".index(found[2]) + 1) < _LEAST_JOURNAL:
        raise InvalidInput(
            f"{key}: {show(value)} is not a size of at least 16M. Write a whole number with K, M, "
            "G or T, such as 500M."
        )
    return f"{int(found[1])}{found[2]}"


def repository(key: str, value: object) -> str:
    return " ".join(_repository(key, formats.without_credentials(key, value)).split())


def repository_key(key: str, value: object) -> str:
    advice = "Give the output of `gpg --armor --export`, as a YAML block after `|`."
    _refuse_private(key, value, advice)
    lines = value.strip().splitlines() if isinstance(value, str) else []
    armored = "\n".join(line.strip() for line in lines)
    if not (_ARMORED.fullmatch(armored) and all(line.isprintable() for line in lines)):
        raise InvalidInput(f"{key}: is not an ASCII-armored public key. {advice}")
    return armored + "\n"


def salt_version(key: str, value: object) -> str:
    return _release(key, value).lstrip("vV")


def _interface(key: str, value: object) -> str:
    if value is None:
        raise InvalidInput(f"{key}: is required. Name the hosts' interface, such as eth0 or ens3.")
    return formats.interface(key, value)


_SUBNET_FIELDS: Mapping[str, values.Reader[Any]] = {
    "interface": _interface,
    "gateway": values.optional(formats.address),
    "nameservers": lambda key, value: values.names(key, value, formats.address),
    "search": lambda key, value: values.names(key, value, formats.dns_name),
}


def _subnet(key: str, value: object) -> dict[str, Any]:
    given = values.mapping(key, value)
    problems = Problems(values.unknown_keys(key, given, _SUBNET_FIELDS))
    subnet = {
        name: problems.read(reader, f"{key}.{name}", given.get(name))
        for name, reader in _SUBNET_FIELDS.items()
    }
    problems.raise_any()
    return subnet


def subnets(key: str, value: object) -> dict[str, dict[str, Any]]:
    found = values.mapping_of(formats.network, _subnet)(key, value)
    Problems(
        f"{child(key, cidr)}.gateway: {subnet['gateway']} is outside {cidr}. Give the router's "
        "address in that subnet."
        for cidr, subnet in found.items()
        if subnet["gateway"] and not _on_link(subnet["gateway"], cidr)
    ).raise_any()
    return found


def _on_link(gateway: str, cidr: str) -> bool:
    address, network = ipaddress.ip_address(gateway), ipaddress.ip_network(cidr)
    return address in network or (address.version == network.version == 6 and address.is_link_local)
