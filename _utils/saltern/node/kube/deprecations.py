"""Which deprecated APIs are in use, as the API servers count them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from saltern.common import versions
from saltern.common.deadline import Deadline
from saltern.node.kube.kubectl import Kubectl

_METRIC = re.compile(r"(?m)^apiserver_requested_deprecated_apis\{(.*)\}")


def removed_by(
    kubectl: Kubectl, deadline: Deadline, servers: Sequence[str], version: str
) -> list[str]:
    """Those that `version` no longer serves. Each server knows only of calls since its start."""
    found = set()
    for server in servers:
        metrics = replace(kubectl, server=server).run(deadline, "get", "--raw=/metrics")
        for text in _METRIC.findall(metrics):
            api = dict(re.findall(r'(\w+)="([^"]*)"', text))
            release = api.get("removed_release")
            if release and versions.minor(f"{release}.0") <= versions.minor(version):
                found.add(f"{api['resource']} in {api['group']}/{api['version']}")
    return sorted(found)
