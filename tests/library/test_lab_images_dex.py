"""The Dex stand-in on loopback, with the config that Saltern writes."""

import base64
import json
import socket
import subprocess
import sys
from urllib.parse import parse_qsl, urlencode, urlsplit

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
WEB = "https://web.test/callback"
LOGIN = {
    "client_id": "kubernetes",
    "redirect_uri": "http://localhost:8000",
    "response_type": "code",
    "scope": "openid email profile groups",
    "login": USER["email"],
    "password": "sea salt",
    "grant_type": "authorization_code",
}
LAUNCH = """
from saltern_lab.images.standins.dex.main import main
from saltern_lab.images.standins.process import run
run("dex", main)
"""


def dex_config():
    client = {"id": "web", "name": "Web", "secret": "hush", "redirectURIs": [WEB]}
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
                return requests.request(
                    method, url, data=form, verify=authority.cert, timeout=8, allow_redirects=False
                )

            # A client that never speaks must hold up none of the tests.
            with socket.create_connection(("127.0.0.1", port)):
                yield ask
        finally:
            dex.terminate()
    assert dex.returncode == 0


def decode(text):
    return base64.urlsafe_b64decode(text + "==")


def log_in(ask, **change):
    """The last answer that a browser and its client get."""
    form = {**LOGIN, **change}
    if (answer := ask(f"/auth?{urlencode(form)}")).is_redirect:
        answer = ask(answer.headers["Location"], form)
    if not answer.is_redirect:
        return answer
    return ask("/token", dict(parse_qsl(urlsplit(answer.headers["Location"]).query)) | form)


def test_a_token_verifies_against_the_published_key(ask):
    signed, _, signature = log_in(ask).json()["id_token"].rpartition(".")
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
    login = {"scope": "openid", "client_id": "web", "client_secret": "hush", "redirect_uri": WEB}
    claims = json.loads(decode(log_in(ask, **login).json()["id_token"].split(".")[1]))
    assert set(claims) == {"iss", "sub", "aud", "iat", "exp"}
    assert claims["aud"] == "web"


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"password": "rock salt"}, "access_denied"),
        ({"login": "other@example.com"}, "access_denied"),
        ({"client_id": "web", "redirect_uri": WEB}, "invalid_client"),
        ({"redirect_uri": WEB}, "invalid_request"),
        ({"code": "a.e30.b"}, "invalid_grant"),
        ({"client_id": "unknown"}, "invalid_client"),
        ({"scope": "email"}, "invalid_request"),
        ({"grant_type": "password"}, "unsupported_grant_type"),
    ],
)
def test_a_wrong_login_gets_no_token(ask, change, error):
    response = log_in(ask, **change)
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


def test_a_connector_that_cannot_open_ends_dex_only_when_it_is_told_to(tmp_path, monkeypatch):
    connectors = [{"type": "oidc", "id": "sso", "name": "SSO"}]
    (path := tmp_path / "config.yaml").write_text(
        json.dumps(dex_config() | {"connectors": connectors})
    )
    assert settings.load(path)["connectors"] == connectors

    monkeypatch.setenv("DEX_CONTINUE_ON_CONNECTOR_FAILURE", "false")
    with pytest.raises(Fatal, match="failed to open connector sso"):
        settings.load(path)
