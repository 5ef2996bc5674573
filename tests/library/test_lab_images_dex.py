"""The Dex stand-in on loopback, with the config that Saltern writes."""

import base64
import json
import socket
import subprocess
import sys

import pytest
import requests
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from saltern.components import addon_values
from saltern_lab.images.standins.dex import settings
from saltern_lab.images.standins.process import Fatal
from tests.support.certificates import Authority
from tests.support.clusters import cluster

USER = {
    "email": "user@example.com",
    "username": "user",
    "hash": "$2b$04$O532vki8/VEu5AQyLHMTdOn.xk7aiL8PZLrdWRPZoCy/bU/kW7XI.",
    "groups": ["viewers"],
}
LOGIN = {
    "grant_type": "password",
    "client_id": "kubernetes",
    "username": USER["email"],
    "password": "sea salt",
    "scope": "openid email profile groups",
}
LAUNCH = """
from saltern_lab.images.standins.dex.main import main
from saltern_lab.images.standins.process import run
run("dex", main)
"""


def dex_config():
    client = {"id": "web", "name": "Web", "secret": "hush"}
    return addon_values.dex_config(cluster(dex={"static_users": [USER], "clients": [client]}))


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dex")
    authority = Authority(directory)
    pair = authority.issue("dex")
    web = {"https": "127.0.0.1:0", "tlsCert": pair.cert, "tlsKey": pair.key}
    path = directory / "config.yaml"
    path.write_text(json.dumps({**dex_config(), "web": web, "storage": {"type": "memory"}}))
    command = [sys.executable, "-c", LAUNCH, "serve", path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as dex:
        try:
            announcement = dex.stderr.readline()
            assert "listening" in announcement
            port = int(announcement.split()[-1])

            def ask(path, form=None):
                method, url = "POST" if form else "GET", f"https://127.0.0.1:{port}{path}"
                return requests.request(method, url, data=form, verify=authority.cert, timeout=8)

            # A client that never speaks must hold up none of the tests.
            with socket.create_connection(("127.0.0.1", port)):
                yield ask
        finally:
            dex.terminate()
    assert dex.returncode == 0


def decode(text):
    return base64.urlsafe_b64decode(text + "==")


def test_a_token_verifies_against_the_published_key(ask):
    signed, _, signature = ask("/token", LOGIN).json()["id_token"].rpartition(".")
    header, claims = (json.loads(decode(part)) for part in signed.split("."))
    (jwk,) = ask("/keys").json()["keys"]
    key = rsa.RSAPublicNumbers(*(int.from_bytes(decode(jwk[n]), "big") for n in "en")).public_key()

    key.verify(decode(signature), signed.encode(), padding.PKCS1v15(), hashes.SHA256())
    assert header["kid"] == jwk["kid"]
    assert set(jwk) == {"use", "kty", "kid", "alg", "n", "e"}
    assert claims["iss"] == ask("/.well-known/openid-configuration").json()["issuer"]
    assert claims["iss"] == dex_config()["issuer"]
    assert (claims["aud"], claims["email"]) == ("kubernetes", USER["email"])
    assert claims["groups"] == ["viewers"]


def test_claims_follow_the_scopes_and_the_client(ask):
    login = {**LOGIN, "scope": "openid", "client_id": "web", "client_secret": "hush"}
    claims = json.loads(decode(ask("/token", login).json()["id_token"].split(".")[1]))
    assert set(claims) == {"iss", "sub", "aud", "iat", "exp"}
    assert claims["aud"] == "web"


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"password": "rock salt"}, "access_denied"),
        ({"username": "other@example.com"}, "access_denied"),
        ({"client_id": "web"}, "invalid_client"),
        ({"client_id": "unknown"}, "invalid_client"),
        ({"scope": "email"}, "invalid_request"),
        ({"grant_type": "authorization_code"}, "unsupported_grant_type"),
    ],
)
def test_a_wrong_login_gets_no_token(ask, change, error):
    response = ask("/token", {**LOGIN, **change})
    assert (response.ok, response.json()["error"]) == (False, error)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"issuer": ""}, "no issuer"),
        ({"storage": None}, "no storage"),
        ({"web": {"https": ":5556"}}, "no cert"),
        ({"enablePasswordDB": False, "staticPasswords": []}, "no connectors"),
        ({"staticPasswords": [{**USER, "hash": "sea salt"}]}, "malformed bcrypt hash"),
    ],
)
def test_a_config_that_dex_would_refuse_is_refused(tmp_path, change, complaint):
    path = tmp_path / "config.yaml"
    path.write_text(json.dumps({**dex_config(), **change}))
    with pytest.raises(Fatal, match=complaint):
        settings.load(path)
