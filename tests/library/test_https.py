"""What the clients of etcd and of the API accept of a server's certificate."""

import ssl

import pytest
import urllib3.connection

from saltern.common.errors import NotYet
from saltern.node.etcd.client import Connection
from saltern.node.host import api
from tests.support.certificates import Authority
from tests.support.servers import answer, serve


@pytest.fixture
def _as_in_python_3_13(monkeypatch):
    default = urllib3.connection.create_urllib3_context

    def strict(*arguments, **options):
        context = default(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(urllib3.connection, "create_urllib3_context", strict)


@pytest.mark.usefixtures("_as_in_python_3_13")
def test_a_ca_from_before_kubernetes_1_19_is_accepted(tmp_path):
    ca = Authority(tmp_path, key_identifiers=False)
    with serve(answer(body='{"version": "1"}'), tls=ca.issue("server")) as server:
        assert Connection([server.url], ca.cert).get(server.url, "version", 8) == {"version": "1"}
        assert api.request("GET", server.url, 8, verify=ca.cert) == (200, {"version": "1"})


@pytest.mark.parametrize("fault", ["another CA", "another name"])
def test_a_server_is_still_verified(tmp_path, fault):
    ca, other = Authority(tmp_path), Authority(tmp_path, "other")
    pair = other.issue("server") if fault == "another CA" else ca.issue("server", ["other.test"])
    with serve(tls=pair) as server, pytest.raises(NotYet, match="CERTIFICATE_VERIFY_FAILED"):
        api.request("GET", server.url, 8, verify=ca.cert)
