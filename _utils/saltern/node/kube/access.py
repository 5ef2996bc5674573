"""The objects that give nodes their rights in the API, and that keep removed hosts out.

Kubernetes revokes no certificate. So each node's kubectl is a user of its own, which a binding
names, and admission turns away the kubelets of removed hosts.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError
from saltern.node.host.api import request
from saltern.node.kube.kubectl import POLL, REQUEST_TIMEOUT, Object

ADMINS = "saltern:node-admins"
REMOVED = "saltern-removed-hosts"

_RBAC, _ADMISSION = "rbac.authorization.k8s.io", "admissionregistration.k8s.io"
_BINDING, _WEBHOOK = "ClusterRoleBinding", "ValidatingWebhookConfiguration"
_POLICY, _POLICY_BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
# In the order in which they are applied. A policy is in force before the webhook goes.
_COLLECTIONS = {
    _BINDING: f"/apis/{_RBAC}/v1/clusterrolebindings",
    _POLICY: f"/apis/{_ADMISSION}/v1/validatingadmissionpolicies",
    _POLICY_BINDING: f"/apis/{_ADMISSION}/v1/validatingadmissionpolicybindings",
    _WEBHOOK: f"/apis/{_ADMISSION}/v1/validatingwebhookconfigurations",
}
_SUPERUSER = ("saltern:access", "system:masters")
_EVERY_WRITE = {
    "apiGroups": ["*"],
    "apiVersions": ["*"],
    "resources": ["*/*"],
    "operations": ["*"],
    "scope": "*",
}
_USERS_IN_AN_EXPRESSION = 100  # CEL limits its length
_MESSAGE = "This host was removed from the cluster. It stays out until a bootstrap names it."


@dataclass(frozen=True)
class FrontProxy:
    """An API server, reached with its own front-proxy certificate, which vouches for any user.

    That needs no binding, so it can make the first one, and no node needs another key for it.
    """

    server: str
    ca: str
    cert: str
    key: str

    def ask(
        self,
        deadline: Deadline,
        method: str,
        path: str,
        body: Object | None = None,
        identity: tuple[str, str] = _SUPERUSER,
    ) -> tuple[int, Object]:
        """The status and the body of the first answer that is not "try again"."""
        user, group = identity
        kind = "apply-patch+yaml" if method == "PATCH" else "json"
        headers = {"X-Remote-User": user, "X-Remote-Group": group}
        options = {
            "data": body and json.dumps(body, ensure_ascii=False).encode(),
            "headers": {**headers, "Content-Type": f"application/{kind}"},
            "verify": self.ca,
            "cert": (self.cert, self.key),
        }

        def attempt() -> tuple[int, Object]:
            status, answer = request(method, self.server + path, REQUEST_TIMEOUT, **options)
            is_busy = status == HTTPStatus.TOO_MANY_REQUESTS or status >= 500
            if is_busy and not _is_ours(answer):
                raise NotYet(f"{self.server}: {answer.get('message')}")
            return status, answer

        return until(deadline, "the Kubernetes API", attempt, POLL)


def admins_binding(users: Sequence[str]) -> Object:
    role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "cluster-admin"}
    subjects = [{"apiGroup": _RBAC, "kind": "User", "name": user} for user in sorted(users)]
    return _object(_BINDING, roleRef=role, subjects=subjects)


def differences(
    api: FrontProxy, deadline: Deadline, admins: Sequence[str], removed: Mapping[str, str]
) -> dict[str, Object | None]:
    """By kind, the object to apply, or None for one to delete.

    `removed` has each kubelet's user, with the group that tells its successor from it, if any.
    """
    wanted = [admins_binding(admins)]
    if removed:
        served = _checked(api, deadline, "GET", f"/apis/{_ADMISSION}/v1")["resources"]
        has_policies = any(each["kind"] == _POLICY for each in served)
        wanted += _policy(removed) if has_policies else [_webhook(removed)]
    by_kind, found = {item["kind"]: item for item in wanted}, {}
    for kind in _COLLECTIONS:
        live, item = _checked(api, deadline, "GET", _path(kind)), by_kind.get(kind)
        if not _holds(live, item) if item else live:
            found[kind] = item
    return found


def apply(api: FrontProxy, deadline: Deadline, changes: Mapping[str, Object | None]) -> None:
    for kind, item in changes.items():
        if item:
            path = f"{_path(kind)}?fieldManager=saltern&force=true"
            _checked(api, deadline, "PATCH", path, item)
        else:
            _checked(api, deadline, "DELETE", _path(kind))


def wait_kept_out(api: FrontProxy, deadline: Deadline, users: Sequence[str]) -> None:
    """An API server takes a moment to load a policy. These dry runs register nothing."""

    def attempt(user: str) -> None:
        node = {"metadata": {"name": user.rpartition(":")[2]}}
        path = "/api/v1/nodes?dryRun=All"
        status, answer = api.ask(deadline, "POST", path, node, (user, "system:nodes"))
        if not _is_ours(answer):
            raise NotYet(f"{user} got HTTP {status}")

    for user in users:
        until(deadline, "the API to turn a removed host away", partial(attempt, user), POLL)


def _is_ours(answer: Object) -> bool:
    """Whether it says that the policy or the webhook has turned the request away."""
    message = str(answer.get("message"))
    return _MESSAGE in message or f'failed calling webhook "{REMOVED}' in message


def _checked(
    api: FrontProxy, deadline: Deadline, method: str, path: str, body: Object | None = None
) -> Object:
    """Empty if there is no such object."""
    status, answer = api.ask(deadline, method, path, body)
    if status == HTTPStatus.NOT_FOUND and body is None:
        return {}
    if status >= HTTPStatus.MULTIPLE_CHOICES:
        raise SalternError(f"{method} {api.server}{path} failed: {answer.get('message')}")
    return answer


def _holds(live: object, wanted: object) -> bool:
    """The API server adds defaults, which are no difference."""
    if isinstance(live, dict) and isinstance(wanted, dict):
        return all(_holds(live.get(key), value) for key, value in wanted.items())
    if isinstance(live, list) and isinstance(wanted, list):
        return len(live) == len(wanted) and all(map(_holds, live, wanted))
    return live == wanted


def _policy(removed: Mapping[str, str]) -> list[Object]:
    is_kubelet = "request.userInfo.username.startsWith('system:node:')"
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [_EVERY_WRITE]},
        "matchConditions": [{"name": "kubelet", "expression": is_kubelet}],
        "validations": [
            {"expression": f"!{is_removed}", "message": _MESSAGE, "reason": "Forbidden"}
            for is_removed in _expressions(removed)
        ],
    }
    binding = {"policyName": REMOVED, "validationActions": ["Deny"]}
    return [_object(_POLICY, spec=policy), _object(_POLICY_BINDING, spec=binding)]


def _webhook(removed: Mapping[str, str]) -> Object:
    """Kubernetes 1.29 has no policies. This has no Service, so it denies whatever it matches."""
    webhooks = [
        {
            "name": f"{REMOVED}.{number}.saltern.invalid",
            "clientConfig": {"service": {"namespace": "kube-system", "name": REMOVED}},
            "rules": [_EVERY_WRITE],
            "matchConditions": [{"name": "removed", "expression": is_removed}],
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        for number, is_removed in enumerate(_expressions(removed))
    ]
    return _object(_WEBHOOK, webhooks=webhooks)


def _expressions(removed: Mapping[str, str]) -> Iterator[str]:
    pairs = sorted(removed.items())
    for start in range(0, len(pairs), _USERS_IN_AN_EXPRESSION):
        listed = json.dumps(pairs[start : start + _USERS_IN_AN_EXPRESSION], ensure_ascii=False)
        yield (
            f"{listed}.exists(host, host[0] == request.userInfo.username"
            " && !(host[1] in request.userInfo.groups))"
        )


def _name(kind: str) -> str:
    return ADMINS if kind == _BINDING else REMOVED


def _path(kind: str) -> str:
    return f"{_COLLECTIONS[kind]}/{_name(kind)}"


def _object(kind: str, **fields: object) -> Object:
    version = f"{_RBAC if kind == _BINDING else _ADMISSION}/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": _name(kind)}, **fields}
