"""kubernetes.io's procedure for a user's certificate, from a CertificateSigningRequest."""

import base64
import json

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from saltern.common import pki
from saltern_lab.layout import MASTER
from tests.faults import checks
from tests.faults.rig import expect


def request(name, key, signer, *subject):
    """`subject` is a user, and then groups."""
    user, *groups = subject
    parts = ",".join([f"CN={user}", *(f"O={group}" for group in groups)])
    builder = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string(parts))
    signed = builder.sign(serialization.load_pem_private_key(key.encode(), None), hashes.SHA256())
    spec = {
        "request": base64.b64encode(signed.public_bytes(serialization.Encoding.PEM)).decode(),
        "signerName": f"kubernetes.io/{signer}",
        "usages": ["digital signature", "client auth"],
    }
    kind = {"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest"}
    return json.dumps({**kind, "metadata": {"name": name}, "spec": spec})


def issue(rig, user):
    """Return kubectl's options to act as that user."""
    key, kubectl = pki.new_private_key(), rig.operator.kubectl
    kubectl("create", "--filename=-", input=request(user, key, "kube-apiserver-client", user))
    kubectl("certificate", "approve", user)
    issued = "jsonpath={.status.certificate}"
    kubectl("wait", f"csr/{user}", f"--for={issued}", "--timeout=60s")
    certificate = base64.b64decode(kubectl("get", "csr", user, f"--output={issued}")).decode()
    rig.write(MASTER, f"/root/{user}.crt", certificate)
    rig.write(MASTER, f"/root/{user}.key", key)
    return f"--client-certificate=/root/{user}.crt", f"--client-key=/root/{user}.key"


def require_issued(rig, user="jane"):
    options = issue(rig, user)
    for host in rig.holders("control-plane"):
        answer = checks.ask_api_server(rig, host, "/api", *options)
        expect("APIVersions" in answer, answer)
    whoami = rig.operator.kubectl(*options, "auth", "whoami", "--output=json")
    expect(json.loads(whoami)["status"]["userInfo"]["username"] == user, whoami)
    return options
