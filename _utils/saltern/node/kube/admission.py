"""Ask the API what its webhooks and policies would say, with dry runs."""

import json
import re
from collections.abc import Sequence
from typing import TypedDict

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet
from saltern.node.kube import probe
from saltern.node.kube.kubectl import APPLY, POLL, Kubectl, KubectlFailed, Object

FAILED_WEBHOOK = "failed calling webhook"
_WEBHOOK_SECONDS = 12  # the API gives one 10 s by default
# A webhook with no endpoint may be restarting, a quota may get room, and plugins may change.
_CERTAIN = re.compile(r'denied (the )?request|webhook.*service "[^"]*" not found')
# A Pod is admitted only with a ServiceAccount that exists, and a dry run can make none.
_EXISTING_ACCOUNT = "coredns"


class Objection(TypedDict):
    text: str
    is_certain: bool  # nothing but an operator's change would clear it


def is_certain(complaint: str) -> bool:
    return bool(_CERTAIN.search(complaint))


def complaint(kubectl: Kubectl, deadline: Deadline, items: Sequence[Object]) -> str:
    """Why the API would not apply these, if it would not."""
    stdin = "\n".join(map(json.dumps, items))
    return answer(kubectl, deadline, *APPLY, "--output=name", stdin=stdin)


def answer(kubectl: Kubectl, deadline: Deadline, *arguments: str, stdin: str) -> str:
    """What a dry run of this command complains of. Raises if the API does not answer."""

    def attempt() -> str:
        seconds = max(deadline.remaining, _WEBHOOK_SECONDS)
        try:
            kubectl.run_once(seconds, *arguments, "--dry-run=server", stdin=stdin)
        except KubectlFailed as error:
            return error.output
        except NotYet as error:
            if not re.search(f"{FAILED_WEBHOOK}|looking up service account", str(error)):
                raise
            return str(error)
        return ""

    return until(deadline, "the Kubernetes API", attempt, POLL)


def of_checks(kubectl: Kubectl, deadline: Deadline, image: str) -> str:
    """Why the API would not admit the workloads of the gates and the final check, if so."""
    account = probe.account("saltern-check")
    with_uid = {**account, "metadata": {**account["metadata"], "uid": "none"}}
    check = probe.Probe(kubectl, deadline, image, with_uid)
    template = check.server(probe.NO_NODE)
    pod = check.pod(
        {**template, "spec": template["spec"] | {"serviceAccountName": _EXISTING_ACCOUNT}}
    )
    client = check.job(check.template("client", probe.NO_NODE, "true"))
    items = [pod, account, check.deployment(template), client, check.service()]
    lines = complaint(kubectl, deadline, items).splitlines()
    return next((line for line in lines if "looking up service account" not in line), "")
