"""Discovery, keys, and the login of a static user with an authorization code.

In place of storage, the state and the code are signed, so that any replica takes them.
"""

import base64
import ctypes
import json
import threading
import time
from hmac import compare_digest
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

from ..server import NOT_FOUND, Request, Response
from .keys import SigningKey, base64url

TOKEN_SECONDS = 24 * 3600
SCOPES = ("openid", "email", "groups", "profile", "offline_access")

_crypt = ctypes.CDLL("libcrypt.so.1").crypt
_crypt.restype = ctypes.c_char_p
_crypt_lock = threading.Lock()  # crypt(3) answers in a static buffer.


class Provider:
    def __init__(self, config: dict[str, Any], key: SigningKey) -> None:
        self._config = config
        self._key = key
        self._base = config["issuer"].rstrip("/")
        self.is_healthy = True

    def answer(self, request: Request) -> Response:
        prefix = urlsplit(self._base).path
        if request.path == f"{prefix}/healthz":
            passed = Response(200, "Health check passed")
            return passed if self.is_healthy else Response(500, "Health check failed")
        if request.path == f"{prefix}/auth":
            return self._authorize(dict(parse_qsl(request.query)))
        if request.path == f"{prefix}/auth/local/login":
            return self._login(request)
        if request.path == f"{prefix}/.well-known/openid-configuration":
            return _json(200, self._discovery())
        if request.path == f"{prefix}/keys":
            return _json(200, {"keys": [self._key.public]})
        if request.path == f"{prefix}/token":
            return self._token(request)
        return NOT_FOUND

    def _discovery(self) -> dict[str, Any]:
        return {
            "issuer": self._config["issuer"],
            "authorization_endpoint": f"{self._base}/auth",
            "token_endpoint": f"{self._base}/token",
            "jwks_uri": f"{self._base}/keys",
            "response_types_supported": ["code"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"],
            "scopes_supported": SCOPES,
        }

    def _authorize(self, asked: dict[str, str]) -> Response:
        clients = {client["id"]: client for client in self._config.get("staticClients") or []}
        client, back = clients.get(asked.get("client_id")), asked.get("redirect_uri", "")
        if client is None:
            return _error(404, "invalid_client", "Invalid client_id.")
        is_local = client.get("public") and urlsplit(back).hostname in ("localhost", "127.0.0.1")
        if not (back in client["redirectURIs"] if client.get("redirectURIs") else is_local):
            return _error(400, "invalid_request", "Unregistered redirect_uri.")
        scopes = set(asked.get("scope", "").split())
        if "openid" not in scopes or not scopes.issubset(SCOPES):
            return _error(400, "invalid_request", f"Scopes need openid, and come from {SCOPES}.")
        if asked.get("response_type") != "code":
            return _error(400, "unsupported_response_type", "Only code is supported.")
        path = urlsplit(self._base).path
        state = self._key.sign({"asked": asked})
        return Response(302, "", location=f"{path}/auth/local/login?state={state}")

    def _login(self, request: Request) -> Response:
        state = self._key.claims_of(dict(parse_qsl(request.query)).get("state", "")) or {}
        if "asked" not in state:
            return _error(400, "invalid_request", "Requested resource does not exist.")
        if request.method != "POST":
            return Response(200, '<form method="post"></form>', "text/html")
        form, asked = dict(parse_qsl(request.body)), state["asked"]
        if not (user := self._user(form.get("login", ""), form.get("password", ""))):
            return _error(401, "access_denied", "Invalid Email Address and password.")
        code = self._key.sign({"granted": asked, "user": user["email"]})
        query = urlencode({"code": code, "state": asked.get("state", "")})
        return Response(303, "", location=f"{asked['redirect_uri']}?{query}")

    def _token(self, request: Request) -> Response:
        if request.method != "POST":
            return _error(400, "invalid_request", "Only POST is allowed.")
        form = dict(parse_qsl(request.body))
        # Dex grants passwords only with oauth2.passwordConnector, which Saltern does not set.
        if form.get("grant_type") != "authorization_code":
            return _error(400, "unsupported_grant_type", "Only authorization codes are granted.")
        client = self._client(request.authorization, form)
        if client is None:
            return _error(401, "invalid_client", "Invalid client credentials.")
        code = self._key.claims_of(form.get("code", "")) or {}
        asked = code.get("granted", {})
        if (asked.get("client_id"), asked.get("redirect_uri")) != (
            client["id"],
            form.get("redirect_uri"),
        ):
            return _error(400, "invalid_grant", "Invalid or expired code parameter.")
        [user] = (it for it in self._config["staticPasswords"] if it["email"] == code["user"])
        token = self._key.sign(self._claims(client, user, set(asked["scope"].split())))
        grant = {"token_type": "bearer", "expires_in": TOKEN_SECONDS}
        return _json(200, {**grant, "access_token": token, "id_token": token})

    def _client(self, authorization: str, form: dict[str, str]) -> Any:
        name, secret = form.get("client_id", ""), form.get("client_secret", "")
        if authorization.startswith("Basic "):
            try:
                pair = base64.b64decode(authorization.removeprefix("Basic ")).decode()
                name, secret = map(unquote_plus, pair.split(":", 1))
            except ValueError:
                return None
        for client in self._config.get("staticClients") or []:
            if client["id"] == name and compare_digest(
                client.get("secret", "").encode(), secret.encode()
            ):
                return client
        return None

    def _user(self, email: str, password: str) -> Any:
        for user in self._config.get("staticPasswords") or []:
            if user["email"].lower() == email.lower() and _matches(password, user["hash"]):
                return user
        return None

    def _claims(self, client: Any, user: Any, scopes: set[str]) -> dict[str, Any]:
        now = int(time.time())
        claims = {
            "iss": self._config["issuer"],
            "sub": base64url(f"{user.get('userID') or user['email']}@local".encode()),
            "aud": client["id"],
            "iat": now,
            "exp": now + TOKEN_SECONDS,
        }
        if "email" in scopes:
            claims |= {"email": user["email"], "email_verified": user.get("emailVerified", True)}
        if "profile" in scopes:
            claims["name"] = user.get("name") or user.get("username", "")
        if "groups" in scopes and user.get("groups"):
            claims["groups"] = user["groups"]
        return claims


def _matches(password: str, bcrypt_hash: str) -> bool:
    if "\0" in password:  # C would read only up to it.
        return False
    with _crypt_lock:
        return compare_digest(
            _crypt(password.encode(), bcrypt_hash.encode()) or b"", bcrypt_hash.encode()
        )


def _json(status: int, document: object) -> Response:
    return Response(status, json.dumps(document), "application/json")


def _error(status: int, code: str, description: str) -> Response:
    return _json(status, {"error": code, "error_description": description})
