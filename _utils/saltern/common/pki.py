"""CAs, and the certificates they issue.

Only a public key ever comes from a node. There is no signing request, so there is nothing in which
a node could ask for a name.
"""

import base64
import functools
import hashlib
import ipaddress
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Each is a circle of trust of its own: a kubelet's certificate must mean nothing to etcd.
CAS = ("etcd", "kubernetes", "front-proxy")
# It signs CertificateSigningRequests, and nothing of Saltern's. An update adds it to a keyring
# from an earlier release.
SIGNER = "signer"
BACKDATE = timedelta(minutes=10)  # a node whose clock is a little behind must accept it at once
_COMMON_NAME_LIMIT = 64
_ENCRYPTION_KEY_BYTES = 32


@dataclass(frozen=True)
class Identity:
    """What a certificate says. One that has `hosts` can serve under those names."""

    authority: str  # its CA; the record stores it under this name
    common_name: str
    group: str | None = None
    hosts: tuple[str, ...] = ()
    client: bool = True
    more_groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class CA:
    certificate: str
    key: str = field(repr=False)

    @classmethod
    def create(cls, name: str, now: datetime, days: int) -> "CA":
        key = ec.generate_private_key(ec.SECP256R1())
        subject = _subject(name[:_COMMON_NAME_LIMIT])
        certificate = (
            _builder(subject, subject, key.public_key(), now, now + timedelta(days=days))
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_key_usage(signs_certificates=True), critical=True)
            .sign(key, hashes.SHA256())
        )
        return cls(_certificate_text(certificate), _private_text(key))

    @functools.cached_property
    def key_id(self) -> str:
        """Read from the certificate, since an adopted CA may compute it differently or lack it."""
        own = x509.load_pem_x509_certificate(self.certificate.encode())
        stated = (each.value for each in own.extensions)
        found = next((each for each in stated if isinstance(each, x509.SubjectKeyIdentifier)), None)
        return (found or x509.SubjectKeyIdentifier.from_public_key(own.public_key())).digest.hex()

    @functools.cached_property
    def _signer(self) -> ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey:
        key = serialization.load_pem_private_key(self.key.encode(), password=None)
        if not isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
            raise ValueError("a CA's key is neither an RSA nor an elliptic-curve key")
        return key

    def has_its_key(self) -> bool:
        held = x509.load_pem_x509_certificate(self.certificate.encode()).public_key()
        return bool(held == self._signer.public_key())

    def has_issued(self, certificate: str) -> bool:
        extensions = x509.load_pem_x509_certificate(certificate.encode()).extensions
        named = extensions.get_extension_for_class(x509.AuthorityKeyIdentifier).value
        return named.key_identifier == bytes.fromhex(self.key_id)

    def issue(
        self,
        identity: Identity,
        public_key: str,
        now: datetime,
        days: int,
        more_groups: Sequence[str] = (),
    ) -> str:
        issuer = x509.load_pem_x509_certificate(self.certificate.encode())
        usages = [ExtendedKeyUsageOID.SERVER_AUTH] if identity.hosts else []
        if identity.client:
            usages.append(ExtendedKeyUsageOID.CLIENT_AUTH)
        groups = [identity.group, *identity.more_groups, *more_groups]
        subject = _subject(identity.common_name, *filter(None, groups))
        end = min(now + timedelta(days=days), issuer.not_valid_after_utc)
        builder = (
            _builder(subject, issuer.subject, load_public(public_key), now, end)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_usage(signs_certificates=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
            .add_extension(
                x509.AuthorityKeyIdentifier(bytes.fromhex(self.key_id), None, None), critical=False
            )
        )
        if identity.hosts:
            names = x509.SubjectAlternativeName([_host_name(host) for host in identity.hosts])
            builder = builder.add_extension(names, critical=False)
        return _certificate_text(builder.sign(self._signer, hashes.SHA256()))


class EncryptionKey(NamedTuple):
    name: str  # each Secret in etcd says which key has encrypted it
    secret: str


@dataclass(frozen=True)
class Keyring:
    """A cluster's own secrets. Of the CAs' keys, only the signer's leaves the master."""

    authorities: Mapping[str, CA]
    service_account_key: str = field(repr=False)
    encryption_key: str = field(repr=False)
    encryption_key_name: str = "first"
    # These are accepted too, but sign and encrypt nothing.
    other_authorities: Mapping[str, Sequence[CA]] = field(default_factory=dict)
    other_service_account_keys: Sequence[str] = field(default=(), repr=False)
    other_encryption_keys: Sequence[EncryptionKey] = field(default=(), repr=False)
    is_adopted: bool = False  # kubeadm made the first ones
    # Those of an EncryptionConfiguration that Secrets were stored with before an adoption.
    adopted_providers: Sequence[Mapping[str, Any]] = field(default=(), repr=False)
    generation: int = 0  # how often it has changed
    # The last rotation's ID and phase. They are here so that one write moves them and the keys.
    rotation: str = ""
    phase: str = ""
    # Newest first. They stay on the master, and with whoever has exported them.
    recovery_keys: Sequence[str] = field(default=(), repr=False)
    unexported_keys: int = 0  # how many of the newest are on this master alone

    @classmethod
    def create(cls, cluster: str, now: datetime, days: int) -> "Keyring":
        return cls(
            {name: CA.create(f"{name} CA of {cluster}", now, days) for name in (*CAS, SIGNER)},
            # RSA, because not everything that verifies service account tokens knows ES256.
            _private_text(rsa.generate_private_key(public_exponent=65537, key_size=2048)),
            base64.b64encode(secrets.token_bytes(_ENCRYPTION_KEY_BYTES)).decode(),
        )

    def trusted(self, name: str) -> list[CA]:
        """Every CA of that name. The first signs."""
        return [self.authorities[name], *self.other_authorities.get(name, ())]

    @property
    def signers(self) -> str:
        """The bundle of the CAs that sign requests."""
        return self.bundle(SIGNER) if SIGNER in self.authorities else ""

    def bundle(self, name: str) -> str:
        """The trusted CAs' certificates, in an order that does not depend on which one signs."""
        return "".join(sorted(ca.certificate for ca in self.trusted(name)))

    @property
    def service_account_keys(self) -> list[str]:
        """Every accepted key. The first signs new tokens."""
        return [self.service_account_key, *self.other_service_account_keys]

    @property
    def encryption_keys(self) -> list[EncryptionKey]:
        """Every key that can decrypt Secrets. The first encrypts new ones."""
        first = EncryptionKey(self.encryption_key_name, self.encryption_key)
        return [first, *self.other_encryption_keys]

    def check(self) -> None:
        """Raise ValueError or KeyError unless every key is whole and fits its certificate."""
        for _, secret in self.encryption_keys:
            if len(base64.b64decode(secret, validate=True)) != _ENCRYPTION_KEY_BYTES:
                raise ValueError("the encryption key has the wrong length")
        for key in self.service_account_keys:
            token_key_id(key)
        for name in {*CAS, *self.authorities}:
            for ca in self.trusted(name):
                if not ca.has_its_key():
                    raise ValueError(f"the {name} CA's key does not fit its certificate")


@functools.lru_cache(maxsize=8)  # loading an RSA key checks it, which takes 40 ms
def token_key_id(service_account_key: str) -> str:
    """The `kid` in the header of each token that Kubernetes signs with this key."""
    key = serialization.load_pem_private_key(service_account_key.encode(), password=None)
    public = key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return base64.urlsafe_b64encode(hashlib.sha256(public).digest()).decode().rstrip("=")


def fingerprints(bundle: str) -> set[str]:
    found = x509.load_pem_x509_certificates(bundle.encode())
    return {certificate.fingerprint(hashes.SHA256()).hex() for certificate in found}


def is_one_root(bundle: str) -> bool:
    first, *others = x509.load_pem_x509_certificates(bundle.encode())
    return first.issuer == first.subject and not others


def host_names(certificate: str) -> list[str]:
    extensions = x509.load_pem_x509_certificate(certificate.encode()).extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return [str(name.value) for name in names]


def new_private_key() -> str:
    return _private_text(ec.generate_private_key(ec.SECP256R1()))


def public_key_of(private_key: str) -> str:
    return (
        _load_private(private_key)
        .public_key()
        .public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
        .decode()
    )


def certifies(certificate: str, public_key: str) -> bool:
    held = x509.load_pem_x509_certificate(certificate.encode()).public_key()
    return bool(held == load_public(public_key))


def expiry(certificate: str) -> datetime:
    return x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc


def valid_from(certificate: str) -> datetime:
    return x509.load_pem_x509_certificate(certificate.encode()).not_valid_before_utc


def is_valid(certificate: str, now: datetime, margin: timedelta = timedelta()) -> bool:
    """Whether it is valid now, and for longer than `margin`."""
    parsed = x509.load_pem_x509_certificate(certificate.encode())
    return parsed.not_valid_before_utc <= now < parsed.not_valid_after_utc - margin


def lifetime(certificate: str) -> timedelta:
    parsed = x509.load_pem_x509_certificate(certificate.encode())
    return parsed.not_valid_after_utc - parsed.not_valid_before_utc


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePublicKey,
    now: datetime,
    end: datetime,
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATE)
        .not_valid_after(end)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _subject(common_name: str, *groups: str) -> x509.Name:
    organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    # `system:node:NAME` may pass the 64 characters of RFC 5280, and Kubernetes needs it whole.
    fits = len(common_name) <= _COMMON_NAME_LIMIT
    name = x509.NameAttribute(NameOID.COMMON_NAME, common_name, _validate=fits)
    return x509.Name([*organizations, name])


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _load_private(text: str) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(text.encode(), password=None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("not an elliptic-curve key")
    return key


def load_public(text: str) -> ec.EllipticCurvePublicKey:
    key = serialization.load_pem_public_key(text.encode())
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError("not an elliptic-curve key")
    return key


def _private_text(key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


def _certificate_text(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()
