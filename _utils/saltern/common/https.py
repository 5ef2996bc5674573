"""Sessions of `requests` for talking to etcd and to the API."""

import ssl
from typing import Any

import requests
from requests.adapters import HTTPAdapter


class _Adapter(HTTPAdapter):
    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        # From Python 3.13 the default context is strict. It refuses a CA with no subject key
        # identifier, which is what kubeadm made before 1.19.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        super().init_poolmanager(*arguments, **options, ssl_context=context)


def session() -> requests.Session:
    """It takes no proxy or CA from the environment. Use it for one CA and one certificate."""
    own = requests.Session()
    own.trust_env = False
    own.mount("https://", _Adapter())
    return own
