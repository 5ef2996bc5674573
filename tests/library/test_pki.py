"""Certificates, checked by OpenSSL's own verifier where it has a say."""

import ssl
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import pytest

from saltern.common import pki
from saltern.node.host import keys

NOW = datetime.now(timezone.utc)
SERVER = pki.Identity("etcd", "server", hosts=("192.0.2.1", "2001:db8::1", "a.test"), client=False)
CLIENT = pki.Identity("etcd", "client")


@pytest.fixture(scope="module")
def authority():
    return pki.CA.create("one", NOW, 100)


def context(directory, protocol, trusted, issuer, identity):
    key, bundle = pki.new_private_key(), directory / f"{protocol.name}.pem"
    bundle.write_text(issuer.issue(identity, pki.public_key_of(key), NOW, 1) + key)
    made = ssl.SSLContext(protocol)
    made.load_cert_chain(bundle)
    made.load_verify_locations(cadata=trusted.certificate)
    made.verify_mode = ssl.CERT_REQUIRED
    made.verify_flags |= ssl.VERIFY_X509_STRICT
    return made


def handshake(directory, authority, host, server=SERVER, client=CLIENT, client_issuer=None):
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    serving = context(directory, ssl.PROTOCOL_TLS_SERVER, authority, authority, server)
    asking = context(
        directory, ssl.PROTOCOL_TLS_CLIENT, authority, client_issuer or authority, client
    )
    ends = asking.wrap_bio(down, up, server_hostname=host), serving.wrap_bio(up, down, True)
    for end in ends * 3:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return dict(pair for [pair] in ends[1].getpeercert()["subject"])


@pytest.mark.parametrize("host", SERVER.hosts)
def test_mutual_tls_works_under_each_name(tmp_path, authority, host):
    assert handshake(tmp_path, authority, host) == {"commonName": "client"}


@pytest.mark.parametrize(
    "wrong",
    [
        {"host": "192.0.2.2"},
        {"client": SERVER},
        {"server": CLIENT},
        {"client_issuer": pki.CA.create("one", NOW, 100)},
    ],
    ids=lambda it: next(iter(it)),
)
def test_a_certificate_is_good_for_nothing_else(tmp_path, authority, wrong):
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(tmp_path, authority, **{"host": "192.0.2.1", **wrong})


@pytest.mark.filterwarnings("ignore:Attribute's length")
def test_a_long_node_name_stays_whole(tmp_path, authority):
    node = pki.Identity("etcd", "system:node:" + "n" * 63, "system:nodes")
    seen = handshake(tmp_path, authority, "a.test", client=node)
    assert seen == {"commonName": node.common_name, "organizationName": "system:nodes"}


def test_a_certificate_ends_no_later_than_its_authority(authority):
    key = pki.public_key_of(pki.new_private_key())
    assert pki.expiry(authority.issue(CLIENT, key, NOW, 365)) == pki.expiry(authority.certificate)
    assert abs(pki.expiry(authority.issue(CLIENT, key, NOW, 7)) - NOW) > timedelta(days=6.9)


@pytest.mark.parametrize(
    "sent", ["", "text", pki.new_private_key()], ids=["empty", "text", "private"]
)
def test_only_a_public_key_is_certified(authority, sent):
    with pytest.raises(ValueError, match="PEM"):
        authority.issue(CLIENT, sent, NOW, 1)


def test_a_node_keeps_its_key_and_replaces_a_ruined_one(tmp_path):
    path = tmp_path / "etcd" / "peer.key"
    first = keys.public_key(path)
    assert "PRIVATE" not in first
    assert path.stat().st_mode & 0o777 == 0o600
    assert keys.public_key(path) == first
    path.write_bytes(b"\xff" + path.read_bytes()[:50])
    assert keys.public_key(path) == pki.public_key_of(path.read_text()) != first
