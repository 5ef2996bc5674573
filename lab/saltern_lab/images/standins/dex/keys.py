"""The RS256 signing key, and how replicas come to share one."""

import base64
import hashlib
import json
from typing import Any

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from ..client import SERVICE_ACCOUNT, Client, Rejected, in_cluster
from ..process import Fatal, Unavailable, patiently

GROUP = "dex.coreos.com"
PLURAL = "signingkeies"  # Dex's own spelling.
NAME = "openid-connect-keys"
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"{PLURAL}.{GROUP}"},
    "spec": {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"plural": PLURAL, "singular": "signingkey", "kind": "SigningKey"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


class SigningKey:
    def __init__(self, jwk: dict[str, str]) -> None:
        self.public = {field: jwk[field] for field in ("use", "kty", "kid", "alg", "n", "e")}
        n, e, p, q, d, dp, dq, qi = (
            int.from_bytes(base64.urlsafe_b64decode(jwk[field] + "=="), "big")
            for field in ("n", "e", "p", "q", "d", "dp", "dq", "qi")
        )
        numbers = rsa.RSAPrivateNumbers(p, q, d, dp, dq, qi, rsa.RSAPublicNumbers(e, n))
        self._key = numbers.private_key()

    def sign(self, claims: dict[str, Any]) -> str:
        header = {"alg": "RS256", "kid": self.public["kid"]}
        signed = ".".join(base64url(json.dumps(part).encode()) for part in (header, claims))
        signature = self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        return f"{signed}.{base64url(signature)}"

    def claims_of(self, token: str) -> Any:
        """None unless this key has signed them."""
        try:
            claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        except (IndexError, ValueError):
            return None
        return claims if self.sign(claims) == token else None


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def new_jwk() -> dict[str, str]:
    key = rsa.generate_private_key(65537, 2048).private_numbers()
    numbers = {"n": key.public_numbers.n, "e": key.public_numbers.e, "d": key.d}
    numbers |= {"p": key.p, "q": key.q, "dp": key.dmp1, "dq": key.dmq1, "qi": key.iqmp}
    jwk = {
        field: base64url(number.to_bytes((number.bit_length() + 7) // 8, "big"))
        for field, number in numbers.items()
    }
    key_id = hashlib.sha256(jwk["n"].encode()).hexdigest()[:40]
    return {"use": "sig", "kty": "RSA", "kid": key_id, "alg": "RS256", **jwk}


def from_storage(storage: dict[str, Any]) -> SigningKey:
    if storage.get("type") == "memory":
        return SigningKey(new_jwk())
    if storage.get("type") != "kubernetes" or not (storage.get("config") or {}).get("inCluster"):
        raise Fatal("the stand-in has only memory storage, and kubernetes storage with inCluster")
    api, namespace = in_cluster(), (SERVICE_ACCOUNT / "namespace").read_text().strip()
    return SigningKey(patiently(lambda: _shared_jwk(api, namespace)))


def takes_a_write(storage: dict[str, Any]) -> bool:
    """Dex's health check: it stores an object, and deletes it."""
    if storage["type"] == "memory":
        return True
    api, namespace = in_cluster(), (SERVICE_ACCOUNT / "namespace").read_text().strip()
    collection = f"/apis/{GROUP}/v1/namespaces/{namespace}/{PLURAL}"
    probe = {"apiVersion": f"{GROUP}/v1", "kind": "SigningKey"}
    try:
        made = api.request("POST", collection, {**probe, "metadata": {"generateName": "health-"}})
        api.request("DELETE", f"{collection}/{made['metadata']['name']}")
    except Unavailable:
        return False
    return True


def _shared_jwk(api: Client, namespace: str) -> Any:
    """The key of whichever replica stored one first."""
    collection = f"/apis/{GROUP}/v1/namespaces/{namespace}/{PLURAL}"
    try:
        return api.request("GET", f"{collection}/{NAME}")["signingKey"]
    except Rejected as error:
        if error.status != 404:
            raise
    _create(api, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", DEFINITION)
    api.request("GET", collection)  # Fails until the definition is served; keys are dear to make.
    resource = {"apiVersion": f"{GROUP}/v1", "kind": "SigningKey", "metadata": {"name": NAME}}
    _create(api, collection, {**resource, "signingKey": new_jwk()})
    return api.request("GET", f"{collection}/{NAME}")["signingKey"]


def _create(api: Client, collection: str, resource: object) -> None:
    try:
        api.request("POST", collection, resource)
    except Rejected as error:
        if error.status != 409:
            raise
