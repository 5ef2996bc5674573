"""What a rehearsal finds by asking a real API server."""

import contextlib

import pytest
import yaml

from saltern.common.deadline import Deadline
from saltern.common.errors import TimedOut
from saltern.node.addons.dry_run import DryRun
from saltern.node.kube import admission, deprecations, rotation
from tests.support import apiserver

RULES = "/apis/admissionregistration.k8s.io/v1"
SECRETS = "/api/v1/namespaces/default/secrets"


@pytest.fixture
def api(request, tmp_path_factory):
    return apiserver.shared(request, tmp_path_factory)


def patient():
    return Deadline(apiserver.PATIENCE)


@contextlib.contextmanager
def in_force(api, look, **objects):
    """Yield what `look` finds once the API obeys these objects. Afterwards it finds nothing."""
    for kind, item in objects.items():
        api.request("POST", f"{RULES}/{kind}", {"metadata": {"name": "site"}, **item})
    try:
        yield apiserver.eventually("an objection", look)
    finally:
        for kind in objects:
            api.request("DELETE", f"{RULES}/{kind}/site")
        apiserver.eventually("no objection", lambda: not look())


def rule(resource, operation):
    return {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "resources": [resource],
        "operations": [operation],
    }


def test_a_webhook_whose_service_is_gone_is_named(api):
    def look():
        return admission.of_checks(api.kubectl, patient(), "busybox")

    account = {"metadata": {"name": "coredns"}}
    api.request("POST", "/api/v1/namespaces/kube-system/serviceaccounts", account)
    assert look() == ""
    webhook = {
        "name": "pods.example.test",
        "rules": [rule("pods", "CREATE")],
        "clientConfig": {"service": {"namespace": "default", "name": "gone"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    with in_force(api, look, validatingwebhookconfigurations={"webhooks": [webhook]}) as complaint:
        assert '"pods.example.test"' in complaint
        assert admission.is_certain(complaint)
    assert api.pods("kube-system") == []
    api.request("DELETE", "/api/v1/namespaces/kube-system/serviceaccounts/coredns")


def test_a_policy_that_guards_one_secret_is_named(api):
    for name in ("open", "sealed"):
        api.request("POST", SECRETS, {"metadata": {"name": name}})
    policy = {
        "matchConstraints": {"resourceRules": [rule("secrets", "UPDATE")]},
        "validations": [{"expression": "object.metadata.name != 'sealed'"}],
    }
    with in_force(
        api,
        lambda: list(rotation.objections(api.kubectl, patient())),
        validatingadmissionpolicies={"spec": policy},
        validatingadmissionpolicybindings={
            "spec": {"policyName": "site", "validationActions": ["Deny"]}
        },
    ) as [objection]:
        assert objection["is_certain"]
        assert '"sealed"' in objection["text"]
        assert "ValidatingAdmissionPolicy 'site'" in objection["text"]
    api.request("DELETE", SECRETS)


def test_a_rewrite_stops_on_time_and_goes_on_where_it_was(api, monkeypatch):
    for number in range(5):
        api.request("POST", SECRETS, {"metadata": {"name": f"s{number}"}})
    total = len(api.get("/api/v1/secrets")["items"])
    monkeypatch.setattr(rotation, "_BATCH", 2)
    for key, left in (("old", total - 2), ("new", total - 2), ("new", total - 4)):
        with pytest.raises(TimedOut, match=f"and {left} are left"):
            rotation.rewrite_secrets(api.kubectl, Deadline(0), key)
    monkeypatch.undo()
    assert [rotation.rewrite_secrets(api.kubectl, patient(), "new") for _ in "12"] == [
        total - 4,
        total,
    ]
    api.request("DELETE", SECRETS)


def test_an_api_that_the_next_version_removes_is_named_once_it_is_called(api):
    def removed(version):
        servers = [f"https://127.0.0.1:{api.port}"]
        return deprecations.removed_by(api.kubectl, patient(), servers, version)

    api.get(f"{RULES}beta1/validatingadmissionpolicies")
    assert removed("1.33.9") == []
    assert removed("1.34.3") == [
        "validatingadmissionpolicies in admissionregistration.k8s.io/v1beta1"
    ]


def objections(api, *items, has_new_rules=False):
    rehearsal = DryRun(api.kubectl, patient(), has_new_rules)
    found = rehearsal.objections({"a.yaml": yaml.safe_dump_all(items)})
    return [(it["is_certain"], it["text"]) for _, it in found]


def thing(kind, name, version="v1", namespace="default", **fields):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def deployment(app):
    pod = {
        "metadata": {"labels": {"app": app}},
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    }
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": app}}, "template": pod}
    return thing("Deployment", "web", "apps/v1", spec=spec)


def test_an_immutable_field_is_named_with_a_command_that_works(api):
    api.kubectl.apply(patient(), [deployment("old")])
    new = [thing("ConfigMap", "first"), deployment("new"), thing("ConfigMap", "last")]
    [(is_certain, text)] = objections(api, *new, has_new_rules=True)
    assert is_certain
    assert text.startswith("Deployment default/web: ")
    assert "spec.selector: field is immutable" in text
    assert text.endswith(": kubectl -n default delete deployment.apps web")
    api.kubectl.run(patient(), "delete", "-n", "default", "deployment.apps", "web")
    assert objections(api, *new) == []
    assert api.get("/api/v1/namespaces/default/configmaps/first") is None


def test_only_what_nothing_in_the_flow_could_cure_is_certain(api):
    typo = thing("Secret", "a", stringData={"pin": 98765})
    [(is_certain, text)] = objections(api, typo)
    assert is_certain
    assert "98765" not in text
    assert [it for it, _ in objections(api, typo, has_new_rules=True)] == [False]
    [(is_certain, text)] = objections(api, thing("Late", "a", "late.test/v1"))
    assert (is_certain, "serves no Late" in text) == (False, True)
    crd = thing("CustomResourceDefinition", "lates.late.test", "apiextensions.k8s.io/v1", "")
    crd["spec"] = apiserver.definition("Late", "late.test")
    new = [thing("Namespace", "new", namespace=""), thing("ConfigMap", "a", namespace="new")]
    assert objections(api, thing("Late", "a", "late.test/v1"), crd, *new) == []
    assert api.get("/api/v1/namespaces/new") is None
