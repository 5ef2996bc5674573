"""A wait's TLS settings, and TLS failures in plain words."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path

from saltern.common.errors import InvalidInput
from saltern.node.waits.arguments import Arguments, flag, text

# OpenSSL's X509_V_ERR_* codes.
_NOT_YET_VALID = 9
_EXPIRED = 10
_UNKNOWN_ISSUER = (2, 7, 18, 19, 20, 21)
_WRONG_NAME = (62, 64)

_CLIENT_ALERTS = ("CERTIFICATE", "UNKNOWN_CA", "DECRYPT_ERROR")


@dataclass(frozen=True)
class Tls:
    ca_bundle: str | None
    cert: str | None
    key: str | None
    verify: bool

    @classmethod
    def parse(
        cls, arguments: Arguments, ca_bundle: object, cert: object, key: object, verify: object
    ) -> "Tls":
        if key is not None and cert is None:
            arguments.problems.append("key: needs cert as well")
        return cls(
            arguments.optional("ca_bundle", ca_bundle, _path),
            arguments.optional("cert", cert, _path),
            arguments.optional("key", key, _path),
            arguments.required("verify_ssl", verify, flag),
        )

    def missing_files(self) -> list[str]:
        paths = {"ca_bundle": self.ca_bundle, "cert": self.cert, "key": self.key}
        return [
            f"{name}: {path} does not exist or cannot be read"
            for name, path in paths.items()
            if path and not os.access(path, os.R_OK)
        ]

    def context(self, with_identity: bool) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.verify:
            self._load_cas(context)
        else:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if self.cert and with_identity:
            try:
                context.load_cert_chain(self.cert, self.key, password=_refuse_passphrase)
            except OSError as error:
                raise InvalidInput(
                    f"cert: {self.cert} and {self.key or 'the key in it'} are not "
                    f"a PEM certificate and its key ({_words(error)})"
                ) from error
        return context

    def explain(self, error: ssl.SSLError, host: str, with_identity: bool) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"the server's certificate {self._certificate_fault(error, host)}"
        code = getattr(error, "reason", None) or ""
        offered = self.cert and with_identity
        if "ALERT" in code and any(alert in code for alert in _CLIENT_ALERTS):
            if offered:
                return f"the server rejected the client certificate {self.cert} ({_words(error)})"
            return "the server wants a client certificate"
        if "HANDSHAKE_FAILURE" in code and not offered:
            # TLS 1.2 has no alert of its own for this.
            return "the server ended the TLS handshake; it may want a client certificate"
        if code in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return "the server does not speak TLS; the URL may need http://"
        return f"TLS failed: {_words(error)}"

    def _certificate_fault(self, error: ssl.SSLCertVerificationError, host: str) -> str:
        if error.verify_code in _WRONG_NAME:
            return f"lacks the name {host}"
        if error.verify_code == _EXPIRED:
            return "has expired"
        if error.verify_code == _NOT_YET_VALID:
            return "is not valid yet; compare the clocks"
        if error.verify_code in _UNKNOWN_ISSUER:
            trusted = self.ca_bundle or "this host's trust store"
            return f"has an issuer that is not in {trusted} ({error.verify_message})"
        return f"was refused: {error.verify_message}"

    def _load_cas(self, context: ssl.SSLContext) -> None:
        try:
            if not self.ca_bundle:
                context.load_default_certs()
            elif Path(self.ca_bundle).is_dir():
                context.load_verify_locations(capath=self.ca_bundle)
            else:
                context.load_verify_locations(cafile=self.ca_bundle)
        except OSError as error:
            raise InvalidInput(
                f"ca_bundle: {self.ca_bundle} holds no PEM certificates ({_words(error)})"
            ) from error


def _path(value: object) -> str:
    path = text(str(value) if isinstance(value, Path) else value)
    if not path.isprintable() or "-----BEGIN" in path:
        raise InvalidInput("must be the path of a file, not its contents")
    return path


def _refuse_passphrase() -> str:
    """Without this, OpenSSL would prompt on the terminal."""
    raise InvalidInput("key: is protected by a passphrase")


def _words(error: OSError) -> str:
    code = getattr(error, "reason", None)
    return code.lower().replace("_", " ") if code else error.strerror or str(error)
