"""A manifest's Jobs. Each version of one runs once, although a Job's template cannot change."""

import hashlib
import json
from collections.abc import Iterable

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet
from saltern.node.addons import live, manifest
from saltern.node.kube.kubectl import POLL, Kubectl, KubectlFailed, Object
from saltern.node.kube.objects import condition, title


def version(job: Object) -> str:
    return hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()[:16]


def with_new(done: dict[str, str], jobs: Iterable[Object], *, is_install: bool) -> dict[str, str]:
    """The inventory's Jobs, and these. A hook that is not for this occasion counts as done.

    That is decided once, because half an installation would later look like an upgrade.
    """
    found = dict(done)
    for job in jobs:
        if (last := done.get(title(job))) != "":
            occasion = "install" if is_install and last is None else "upgrade"
            events = manifest.hooks(job)
            runs = not events or events & {f"pre-{occasion}", f"post-{occasion}"}
            found[title(job)] = (last or "") if runs else version(job)
    return found


def make_way(kubectl: Kubectl, deadline: Deadline, job: Object) -> None:
    """Delete the Job of that name if it has failed or has another template, but not as it runs."""
    wanted = manifest.reference(job)

    def attempt() -> None:
        if not (held := live.Live.read(kubectl, deadline, [wanted]).get(wanted)):
            return
        if not condition(held, "Failed") and _can_become(kubectl, deadline, job):
            return
        if held["status"].get("ready"):
            raise NotYet("its Pod is running")
        live.delete(kubectl, deadline, wanted)
        raise NotYet("it is being deleted")

    until(deadline, f"the earlier {title(job)} to end", attempt, POLL)


def _can_become(kubectl: Kubectl, deadline: Deadline, job: Object) -> bool:
    try:
        kubectl.apply(deadline, [job], "--dry-run=server")
    except KubectlFailed as error:
        return not manifest.IMMUTABLE.search(error.output)
    return True
