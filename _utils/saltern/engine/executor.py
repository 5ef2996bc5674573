"""Carry out one step: advance the record for its nodes, then have them apply their states."""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from saltern import pki
from saltern.backup.download import SnapshotDownloader
from saltern.components.spec import Assignment
from saltern.deadline import Deadline, until
from saltern.errors import NotYet, SalternError
from saltern.observe.fleet import Call, Fleet, Reply
from saltern.plan.desired import Change
from saltern.plan.plan import Step
from saltern.record.store import Assignments, Record, Store
from saltern.wording import listed

# A state gives up at the step's timeout and says why. This is for it to do so.
_GRACE = 60.0
_REBOOT_POLL = 3.0
_QUEUED_RUNS = 10
_CAUSES_SHOWN = 3


class StepFailed(SalternError):
    def __init__(self, causes: Mapping[str, str], silent: Sequence[str] = ()) -> None:
        nodes = defaultdict(list)
        for node, cause in sorted(causes.items()):
            nodes[cause].append(node)
        lines = [f"{listed(names, most=10)}: {cause}" for cause, names in nodes.items()]
        if len(lines) > _CAUSES_SHOWN:
            rest = [node for names in list(nodes.values())[_CAUSES_SHOWN:] for node in names]
            lines[_CAUSES_SHOWN:] = [f"{listed(rest, most=10)} failed too."]
        super().__init__("\n".join(lines))
        self.answered = [node for node in causes if node not in silent]


@dataclass(frozen=True)
class Executor:
    fleet: Fleet
    store: Store
    record: Record  # as it was when the flow began
    downloader: SnapshotDownloader
    actions: Mapping[str, str]  # the flow's SLS file: which SLS carries out each action
    saltenv: str
    certificate_days: int

    def run(self, step: Step) -> None:
        for node, dropped in step.drops.items():
            self._drop(node, dropped)
        self._assign(step.changes)
        if step.backs_up:
            self.downloader.take(self.record, step.backs_up)
        for part in step.parts() if step.parts else [{}]:
            self._apply(replace(step, arguments={**step.arguments, **part}))
        if step.reboots:
            self._await_reboot(step.reboots, Deadline(step.timeout))
        if step.deletes_key:
            self.fleet.delete_key(step.deletes_key)
        if step.records:
            self.store.save_state(step.records() if callable(step.records) else step.records)

    def roll_back(self, step: Step, nodes: Sequence[str]) -> list[str]:
        """Give these nodes what they last ran well, and return those that had such a thing."""
        work: dict[str, list[str]] = defaultdict(list)
        for change in step.changes:
            if change.node not in nodes or not change.recorded:
                continue
            held = self.store.assignments(change.node)
            before = held.previous.get(change.component)
            if before and (change.alters_spec or not change.proven):
                current = {**held.current, change.component: before}
                self.store.save_assignments(change.node, replace(held, current=current))
                work[change.node].append(change.component)
        self._apply(replace(step, work=work))
        return sorted(work)

    def settle(self, settings_ids: Mapping[str, str]) -> None:
        """New settings that changed nothing on a node are that node's settings all the same."""
        for node, settings_id in settings_ids.items():
            held = self.store.assignments(node)
            current = {k: replace(it, settings_id=settings_id) for k, it in held.current.items()}
            if current != held.current:
                self.store.save_assignments(node, replace(held, current=current))

    def _await_reboot(self, boot_ids: Mapping[str, str], deadline: Deadline) -> None:
        def rebooted() -> None:
            calls = dict.fromkeys(boot_ids, Call("saltern_host.boot_id"))
            for node, reply in self.fleet.call(calls, _REBOOT_POLL).items():
                if not reply.ok or reply.value == boot_ids[node]:
                    raise NotYet(f"{node} has not {'gone down' if reply.ok else 'come back'}")

        until(deadline, f"{listed(boot_ids)} to reboot", rebooted, interval=1)

    def _drop(self, node: str, components: Sequence[str]) -> None:
        if self.store.has_node(node):
            held = self.store.assignments(node)
            current, previous = (
                {name: it for name, it in part.items() if name not in components}
                for part in (held.current, held.previous)
            )
            self.store.save_assignments(node, Assignments(current, previous))

    def _assign(self, changes: Sequence[Change]) -> None:
        by_node = defaultdict(list)
        for change in changes:
            by_node[change.node].append(change)
        keys = self._public_keys(by_node)
        for node, own in by_node.items():
            held = self.store.assignments(node)
            current, previous = dict(held.current), dict(held.previous)
            for change in own:
                name, was = change.component, current.get(change.component)
                current[name] = self._assignment(change, was, keys.get(node, {}).get(name, {}))
                if was and change.proven and was.revision != current[name].revision:
                    previous[name] = was
            self.store.save_assignments(node, Assignments(current, previous))

    def _public_keys(
        self, changes: Mapping[str, Sequence[Change]]
    ) -> dict[str, dict[str, dict[str, str]]]:
        wanted = {
            node: {it.component: sorted(it.spec.identities) for it in own if it.spec.identities}
            for node, own in changes.items()
        }
        calls = {
            node: Call("saltern_host.public_keys", {"names": names})
            for node, names in wanted.items()
            if names
        }
        replies = self.fleet.call(calls, _GRACE)
        _raise_for({node: _key_problem(it, wanted[node]) for node, it in replies.items()}, replies)
        return {node: reply.value for node, reply in replies.items()}

    def _assignment(
        self, change: Change, was: Assignment | None, keys: Mapping[str, str]
    ) -> Assignment:
        certificates, now = {}, datetime.now(timezone.utc)
        for name, identity in change.spec.identities.items():
            same = was and not change.renew and was.spec.identities.get(name) == identity
            if was and same and _still_fits(was.certificates[name], keys[name], now):
                certificates[name] = was.certificates[name]
            else:
                authority = self.record.keyring.authorities[identity.authority]
                certificates[name] = authority.issue(
                    identity, keys[name], now, self.certificate_days
                )
        unchanged = was and (was.spec, was.certificates) == (change.spec, certificates)
        revision = was.revision if was and unchanged else uuid.uuid4().hex
        return Assignment(change.spec, change.settings_id, certificates, revision)

    def _apply(self, step: Step) -> None:
        if not step.work:
            return
        # A job that reaches its minion late, as when a frozen host thaws, finds another token.
        token = uuid.uuid4().hex
        arguments = {**step.arguments, "timeout": step.timeout, "token": token}
        options = {
            "saltenv": self.saltenv,
            "queue": _QUEUED_RUNS,
            "pillar": {"saltern_step": token},
        }
        calls = {
            node: Call("state.apply", {"mods": [self.actions[it] for it in actions], **options})
            for node, actions in step.work.items()
        }
        self.store.save_step({"work": step.work, "arguments": arguments})
        try:
            longest = max(map(len, step.work.values()))
            replies = self.fleet.call(calls, step.timeout * longest + _GRACE)
        finally:
            self.store.clear_step()
        _raise_for({node: "\n".join(_failures(it)) for node, it in replies.items()}, replies)


def _key_problem(reply: Reply, wanted: Mapping[str, Sequence[str]]) -> str:
    if not reply.ok:
        return reply.silence or str(reply.value)
    try:
        for component, names in wanted.items():
            for name in names:
                pki.load_public(reply.value[component][name])
    except (ValueError, KeyError, TypeError, AttributeError):
        return "it sent something other than the public keys that it was asked for"
    return ""


def _still_fits(certificate: str, public_key: str, now: datetime) -> bool:
    return pki.certifies(certificate, public_key) and pki.expiry(certificate) > now


def _raise_for(causes: Mapping[str, str], replies: Mapping[str, Reply]) -> None:
    if failed := {node: cause for node, cause in causes.items() if cause}:
        raise StepFailed(failed, [node for node in failed if replies[node].silence])


def _failures(reply: Reply) -> Iterator[str]:
    """Success is a run in which there were states, and every one of them says True."""
    if reply.silence:
        yield reply.silence
    elif isinstance(reply.value, list):
        # Salt follows a rendering error with the lines of the template around it.
        errors = (str(error).partition("\n\n---")[0] for error in reply.value)
        yield "\n".join(errors) or "no state ran"
    elif not isinstance(reply.value, dict) or not reply.value:
        yield str(reply.value or "no state ran")
    else:
        failed = [it for it in reply.value.values() if it["result"] is not True]
        causes = [it for it in failed if "requisite failed" not in str(it["comment"])]
        for state in sorted(causes or failed, key=lambda it: it["__run_num__"]):
            said = filter(None, (str(state["comment"]), state["changes"].get("stderr")))
            yield f"{state.get('__id__', state.get('name'))}: " + "\n".join(said)
