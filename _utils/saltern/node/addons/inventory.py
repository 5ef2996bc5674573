"""A ConfigMap lists what Saltern has created for the add-ons, and only that is ever deleted.

Each thing is listed before it is created, so a run that is killed loses track of none.
"""

import json
from dataclasses import dataclass, field

from saltern.common.addon_manifest import Reference
from saltern.common.deadline import Deadline
from saltern.common.errors import NewerFormat
from saltern.node.addons import live
from saltern.node.kube.kubectl import Kubectl

_CONFIG_MAP = Reference("v1", "ConfigMap", "kube-system", "saltern-addons")
_FORMAT = 2  # format 1 has only `created`


@dataclass
class Inventory:
    created: list[Reference] = field(default_factory=list)
    # By title, the version of each Job that last ran to its end. It is empty until one has.
    jobs: dict[str, str] = field(default_factory=dict)
    releases: list[str] = field(default_factory=list)  # helm's, as NAMESPACE/NAME
    _stored: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, kubectl: Kubectl, deadline: Deadline) -> "Inventory":
        found = live.Live.read(kubectl, deadline, [_CONFIG_MAP]).get(_CONFIG_MAP)
        if not found:
            return cls()
        data = found["data"]
        if (number := int(data["format"])) > _FORMAT:
            raise NewerFormat(_CONFIG_MAP.title, number, _FORMAT)
        created = [Reference(*item) for item in json.loads(data["created"])]
        jobs, releases = json.loads(data.get("jobs", "{}")), json.loads(data.get("releases", "[]"))
        return cls(created, jobs, releases, data)

    def save(self, kubectl: Kubectl, deadline: Deadline) -> None:
        parts = {"created": self.created, "jobs": self.jobs, "releases": self.releases}
        data = {name: json.dumps(part) for name, part in parts.items()} | {"format": str(_FORMAT)}
        data = data if any(parts.values()) else {}
        if data == self._stored:
            return
        if data:
            kubectl.apply(deadline, [{**live.stub(_CONFIG_MAP), "data": data}])
        else:
            live.delete(kubectl, deadline, _CONFIG_MAP)
        self._stored = data
