"""The part of a rehearsal that tries the plan on the API: Pods, Secrets, add-ons and old APIs."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from saltern import components
from saltern.checks.findings import Finding
from saltern.common import versions
from saltern.common.model import https_url
from saltern.common.wording import listed
from saltern.node.kube import admission
from saltern.observe.fleet import Call, Fleet
from saltern.observe.state import ObservedState
from saltern.plan import actions
from saltern.plan.desired import Change
from saltern.plan.plan import Plan

_ASKING = 120.0
_GATES_WITH_PODS = (
    actions.GateApiServer,
    actions.GateLeaders,
    actions.GateKubelets,
    actions.GateKubeProxies,
)


@dataclass(frozen=True)
class DryRuns:
    plan: Plan
    observed: ObservedState
    fleet: Fleet

    def findings(self) -> Iterator[Finding]:
        if self.observed.api and (node := self.observed.api_node):
            yield from self._pods(node, self.observed.api.admission)
            yield from self._secrets(node)
            yield from self._addons(node)
            yield from self._removed_apis(node)

    def _nodes_with(self, *kinds: type[actions.Action]) -> set[str]:
        return {
            node
            for step in self.plan.all_steps
            if any(isinstance(action, kinds) for _, action in step.all_actions)
            for node in step.nodes
        }

    def _pods(self, node: str, complaint: str | None) -> Iterator[Finding]:
        """With no gate, the flow may be the cure or a recovery, and only its check would fail."""
        gated = self._nodes_with(*_GATES_WITH_PODS)
        if complaint is None and gated:
            yield Finding(node, "Could not tell whether the API admits the gates' Pods.")
        elif complaint and gated:
            text = f"The API does not admit the gates' Pods: {complaint}"
            prevents = "taken through the gates" * admission.is_certain(complaint)
            yield from (Finding(name, text, prevents) for name in gated)
        elif complaint and self._nodes_with(actions.VerifyPods):
            yield Finding(node, f"The API does not admit the final check's Pods: {complaint}")

    def _secrets(self, node: str) -> Iterator[Finding]:
        if self._nodes_with(actions.RewriteSecrets):
            found, unknown = self._ask(node, Call("saltern_host.try_secrets"), "Secrets")
            yield from unknown
            for each in found:
                yield Finding("the Secrets", each["text"], "rewritten" * each["is_certain"])

    def _addons(self, node: str) -> Iterator[Finding]:
        """A recovery applies only what has worked before."""
        due = {
            change.component: change
            for change in self.plan.changes
            if self.plan.is_rollout and components.is_addon(change.component) and change.recorded
        }
        files = {path: text for change in due.values() for path, text in _changed(change).items()}
        if not files:
            return
        has_new_rules = any(
            change.component == "apiserver" and change.alters_spec for change in self.plan.changes
        )
        packed = zlib.compress(json.dumps(files).encode())
        call = Call("saltern_host.try_addons", {"has_new_rules": has_new_rules}, secret=packed)
        found, unknown = self._ask(node, call, "add-ons")
        yield from unknown
        for path, each in found:
            component, name = PurePath(path).parent.name, f"addons.{PurePath(path).stem}"
            if component != components.SITE_ADDONS:
                if "cannot change roleRef" in each["text"]:  # Saltern replaces its own bindings
                    continue
                name = components.label(component)
            yield Finding(name, f"{name}: {each['text']}", "applied" * each["is_certain"])

    def _removed_apis(self, node: str) -> Iterator[Finding]:
        """Never certain: a client may fall back to a newer version, or may have gone."""
        state, new = self.observed.state, set[str]()
        for change in self.plan.changes:
            if change.component == "apiserver" and change.recorded and change.changes_minor:
                old, wanted = str(change.recorded.spec.version), str(change.spec.version)
                new.update([wanted] if versions.minor(wanted) > versions.minor(old) else [])
        for version in new:
            port = state.settings["api"]["backend_port"]
            servers = [
                https_url(state.nodes[name].node.address, port)
                for name in self.observed.record.versions("apiserver")
                if name in self.observed.hosts
                and "kube-apiserver" in self.observed.hosts[name].running
            ]
            call = Call("saltern_host.removed_apis", {"servers": servers, "version": version})
            found, unknown = self._ask(node, call, "deprecated APIs")
            yield from unknown
            if found:
                yield Finding(
                    node,
                    f"Kubernetes {version} removes APIs that clients still call: "
                    f"{listed(found, most=20)}. An audit log shows who calls them.",
                )

    def _ask(self, node: str, call: Call, what: str) -> tuple[list[Any], list[Finding]]:
        reply = self.fleet.call({node: call}, _ASKING)[node]
        if reply.ok:
            return reply.value, []
        return [], [Finding(node, f"Could not check the {what}: {reply.silence or reply.value}")]


def _changed(change: Change) -> dict[str, str]:
    """Its files that differ, in the order in which they are applied. For drift, all of them."""
    spec, old = change.spec, change.recorded.spec.files if change.recorded else {}
    order = spec.inputs.get("manifests", spec.files)
    return {
        path: spec.files[path].text
        for path in order
        if not (change.alters_spec and spec.files[path] == old.get(path))
    }
