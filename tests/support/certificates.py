"""Throwaway certificate authorities and the certificates they sign, as PEM files."""

import ipaddress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

USAGES = {"server": ExtendedKeyUsageOID.SERVER_AUTH, "client": ExtendedKeyUsageOID.CLIENT_AUTH}
LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Pair:
    """The paths of a certificate and its key."""

    cert: str
    key: str


class Authority:
    """A CA that writes to `directory`. `cert` is the path of its own certificate."""

    def __init__(self, directory, name="ca", key_identifiers=True):
        self._has_key_identifiers = key_identifiers
        self._directory = Path(directory)
        self._directory.mkdir(parents=True, exist_ok=True)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._subject = _subject(name)
        signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)
        builder = (
            self._builder(name, self._key, (-30, 30))
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(signs_certificates, critical=True)
        )
        self.cert = self._write(name, builder, self._key).cert

    def issue(self, name, sans=LOOPBACK, usages=("server", "client"), valid_days=(-1, 1)):
        """Sign a certificate for `name`. `valid_days` gives its start and end, counted from now."""
        key = ec.generate_private_key(ec.SECP256R1())
        builder = self._builder(name, key, valid_days).add_extension(
            x509.ExtendedKeyUsage([USAGES[usage] for usage in usages]), critical=False
        )
        if sans:
            names = x509.SubjectAlternativeName([_alternative_name(san) for san in sans])
            builder = builder.add_extension(names, critical=False)
        return self._write(name, builder, key)

    def _builder(self, name, key, valid_days):
        start, end = (datetime.now(timezone.utc) + timedelta(days=days) for days in valid_days)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = (
            x509.CertificateBuilder()
            .subject_name(_subject(name))
            .issuer_name(self._subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(start)
            .not_valid_after(end)
        )
        if not self._has_key_identifiers:
            return builder
        own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        return builder.add_extension(own, critical=False).add_extension(issuer, critical=False)

    def _write(self, name, builder, key):
        pem = serialization.Encoding.PEM
        cert_path, key_path = self._directory / f"{name}.crt", self._directory / f"{name}.key"
        cert_path.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        key_path.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return Pair(str(cert_path), str(key_path))


def _subject(name):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _alternative_name(text):
    try:
        return x509.IPAddress(ipaddress.ip_address(text))
    except ValueError:
        return x509.DNSName(text)
