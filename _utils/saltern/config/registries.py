"""`registries` and `proxy`. Both may hold a password, which no message shows."""

import re
from typing import Any

from cryptography import x509

from saltern.common.errors import InvalidInput
from saltern.config import formats, sources, values

_DOCKER_HUB = ("index.docker.io", "registry-1.docker.io")
_LOGIN = r"[A-Za-z0-9._~%!$&'()*+,;=-]"
_host = values.matching(formats.REGISTRY_HOST, "a registry's HOST[:PORT], with no scheme or path")


def _name(key: str, value: object) -> str:
    host = _host(key, formats.without_credentials(key, value)).lower()
    return "docker.io" if host in _DOCKER_HUB else host


def _mirror(key: str, value: object) -> str:
    written = formats.without_credentials(key, value).rstrip("/")
    url = written if "://" in written else f"https://{written}"
    if not re.fullmatch(rf"https?://{formats.REGISTRY_HOST}(?:/{formats.URL_CHARACTERS}+)?", url):
        raise InvalidInput(f"{key}: {values.show(written)} is not an https:// or http:// URL.")
    return url


def _certificates(key: str, value: object) -> str:
    text = "".join(f"{line.strip()}\n" for line in str(value).strip().splitlines())
    if "PRIVATE KEY" in text:
        raise InvalidInput(f"{key}: holds a private key. Give the CA's certificate alone.")
    try:
        x509.load_pem_x509_certificates(text.encode())
    except ValueError:
        raise InvalidInput(
            f"{key}: is not a certificate in PEM. Write `ca: |` above it, or a salt:// URL."
        ) from None
    return text


def _password(key: str, value: object) -> str:
    """It may span lines, as a key file does. The last line break of a YAML block is dropped."""
    if not isinstance(value, str) or not value.strip():
        raise InvalidInput(f"{key}: must be text. Put it in quotes.")
    return str(formats.plain(key, value)).rstrip("\r\n")


_fields = values.fields(
    {
        "mirrors": lambda key, value: values.names(key, value, _mirror),
        "ca": values.optional(sources.text_or_url(_certificates)),
        "username": values.optional(values.discreet(values.text, "one line of text")),
        "password": values.optional(_password),
    }
)


def _registry(key: str, value: object) -> dict[str, Any]:
    given = values.discreet(values.mapping, "a mapping")(key, value)
    # Without the space after its colon, `password:SECRET` is all key.
    if not all(re.fullmatch(r"[A-Za-z_]{1,16}", name) for name in given):
        raise InvalidInput(f"{key}: has an unknown key. Is the space after a colon missing?")
    registry = {
        "mirrors": [],
        "ca": None,
        "username": None,
        "password": None,
        **_fields(key, given),
    }
    if bool(registry["username"]) != bool(registry["password"]):
        raise InvalidInput(f"{key}: a login needs both `username` and `password`.")
    return registry


read = values.mapping_of(_name, _registry)

proxy_url = values.optional(
    values.discreet(
        values.matching(rf"https?://(?:{_LOGIN}+(?::{_LOGIN}*)?@)?{formats.REGISTRY_HOST}/?", ""),
        "http://[USER:PASSWORD@]HOST:PORT, with any other character of a login percent-encoded",
    )
)
_exempt = values.matching(r"(?:\*?\.)?[A-Za-z0-9:][A-Za-z0-9.:/_-]*", "a host, a domain or a range")
# curl and apt know no wildcard, and to all of them a leading dot means the same.
no_proxy = values.set_of(lambda key, value: _exempt(key, value).removeprefix("*"))
