"""Apply the add-ons in order, wait for each, and then delete what none of them holds any more."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from saltern.common import paths
from saltern.common.addon_manifest import Reference
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError
from saltern.node.addons import helm, jobs, live, manifest
from saltern.node.addons.helm import Chart
from saltern.node.addons.inventory import Inventory
from saltern.node.addons.live import Live
from saltern.node.addons.release import RESOURCE_POLICY, Release, Revision
from saltern.node.kube import rollout
from saltern.node.kube.kubectl import Kubectl, KubectlFailed, Object
from saltern.node.kube.manifests import substance
from saltern.node.kube.objects import title, uid

_KIND_POLL = 2.0  # each look makes kubectl ask for every API group again
_GOING_BACK = 30  # seconds beyond the deadline


@dataclass
class Applier:
    kubectl: Kubectl
    deadline: Deadline
    ignored: Collection[str] = ()  # the Nodes whose Pods are not waited for
    binaries: str = paths.BINARIES
    changes: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    warnings: list[str] = field(default_factory=list)
    _inventory: Inventory = field(default_factory=Inventory)
    _wanted: set[Reference] = field(default_factory=set)  # by the manifests
    _in_use: set[str] = field(default_factory=set)  # the UIDs of every add-on's objects

    def run(self, addons: Sequence[Chart | str]) -> None:
        """An object may move from one add-on to another."""
        self._inventory = Inventory.read(self.kubectl, self.deadline)
        for addon in addons:
            if isinstance(addon, Chart):
                self._chart(addon)
            else:
                self._manifest(manifest.objects(self.kubectl, self.deadline, addon))
        self._prune()
        charts = {f"{each.namespace}/{each.name}" for each in addons if isinstance(each, Chart)}
        for name in [name for name in reversed(self._inventory.releases) if name not in charts]:
            self._uninstall(name)

    def _manifest(self, items: Sequence[Object]) -> None:
        inventory, own = self._inventory, list(map(manifest.reference, items))
        before, listed = Live.read(self.kubectl, self.deadline, own), {*inventory.created}
        self._wanted.update(own)
        self._in_use.update(map(uid, before.items))
        inventory.created += [each for each in own if not before.get(each) and each not in listed]
        is_install = all(item["kind"] in manifest.NEVER_DELETED for item in before.items)
        all_jobs = filter(manifest.is_job, items)
        inventory.jobs = jobs.with_new(inventory.jobs, all_jobs, is_install=is_install)
        self._save()
        for stage in manifest.stages(items):
            self._stage(stage, before)

    def _stage(self, items: Sequence[Object], before: Live) -> None:
        done = self._inventory.jobs
        due = [it for it in items if manifest.is_job(it) and done[title(it)] != jobs.version(it)]
        # A custom resource may need an operator or a webhook, which may need a Job.
        own = [item for item in items if not manifest.is_job(item) and not _is_custom(item)]
        applied = self._apply(own, before)
        for job in due:
            jobs.make_way(self.kubectl, self.deadline, job)
        applied += self._apply(due, before)
        applied += self._apply(list(filter(_is_custom, items)), before)
        rollout.wait(self.kubectl, self.deadline, applied, self.ignored, anywhere=False)
        done.update({title(job): jobs.version(job) for job in due})
        self._save()

    def _apply(self, items: list[Object], before: Live) -> list[Object]:
        def attempt() -> list[Object]:
            try:
                return self.kubectl.apply(self.deadline, items)
            except KubectlFailed as error:
                complaint = manifest.shortened(str(error), items)
                is_late = live.UNKNOWN_KIND in error.output  # its operator may yet register it
                raise (NotYet if is_late else SalternError)(complaint) from None

        what = "the API to serve the add-on's kinds"
        applied = until(self.deadline, what, attempt, _KIND_POLL) if items else []
        for item in applied:
            old = before.get(manifest.reference(item))
            if not old or substance(old) != substance(item):
                self.changes["changed" if old else "added"].append(title(item))
        self._in_use.update(map(uid, applied))
        return applied

    def _chart(self, chart: Chart) -> None:
        release = chart.release(self.kubectl, self.deadline)
        drifted, held = release.drift(chart.digest)
        if drifted:
            earlier = self._prepare(release)
            self.changes["changed" if earlier else "added"].append(release.title)
            try:
                held = self._deploy(release, chart, earlier)
            except SalternError:
                self._give_back(release, chart, earlier)
                raise
        self._in_use.update(map(uid, held))

    def _prepare(self, release: Release) -> list[Revision]:
        """Its revisions. One that a killed helm has left would block the next, and is deleted."""
        found = release.revisions()
        if not found and (name := f"{release.namespace}/{release.name}") not in (
            self._inventory.releases
        ):
            self._inventory.releases.append(name)
            self._save()
        for revision in found[:2]:
            release.keep_data(revision)
        while found and found[0].status.startswith("pending"):
            self.kubectl.delete(self.deadline, found.pop(0).secret)
        return found

    def _deploy(self, release: Release, chart: Chart, earlier: list[Revision]) -> list[Object]:
        """Going back to the revision that last worked needs no download."""
        last = next((revision for revision in earlier if revision.digest), None)
        if last and last.digest == chart.digest:
            helm.roll_back(release, chart, last.number, *["--no-hooks"] * (last == earlier[0]))
        else:
            helm.upgrade(release, chart)
        newest = release.revisions()[0]
        held = release.live(newest)
        rollout.wait(self.kubectl, self.deadline, held, self.ignored, anywhere=False)
        release.mark_ready(newest, chart.digest)
        return held

    def _give_back(self, release: Release, chart: Chart, earlier: list[Revision]) -> None:
        """Roll back a release that was installed by hand. A flow rolls back only what it knows."""
        is_ours = f"{release.namespace}/{release.name}" in self._inventory.releases
        if earlier and not is_ours and not any(revision.digest for revision in earlier):
            with contextlib.suppress(SalternError):  # the first failure is the one to report
                later = replace(release, deadline=Deadline(_GOING_BACK))
                helm.roll_back(later, chart, earlier[0].number)

    def _prune(self) -> None:
        """The newest first."""
        inventory = self._inventory
        removed = [each for each in inventory.created if each not in self._wanted]
        inventory.created = [each for each in inventory.created if each in self._wanted]
        held = Live.read(self.kubectl, self.deadline, removed)
        # Such as with another apiVersion, or with its namespace spelt out.
        inventory.created += sorted(filter(held.get, self._wanted - {*inventory.created}))
        for item in filter(self._may_delete, reversed(held.items)):
            live.delete(self.kubectl, self.deadline, manifest.reference(item))
            self.changes["removed"].append(title(item))
        titles = {each.title for each in self._wanted}
        inventory.jobs = {name: done for name, done in inventory.jobs.items() if name in titles}
        self._save()

    def _uninstall(self, name: str) -> None:
        release = Release(self.kubectl, self.deadline, *name.split("/"))
        programs = sorted(Path(self.binaries).glob("helm/*/helm"))
        for newest in release.revisions()[:1]:
            if not programs:
                self.warnings.append(f"This node has no helm, so the {release.title} stays.")
                return
            going = filter(self._may_delete, release.live(newest))
            release.keep_only(newest, [live.stub(manifest.reference(item)) for item in going])
            helm.uninstall(release, str(programs[-1]))
            self.changes["removed"].append(release.title)
        self._inventory.releases.remove(name)
        self._save()

    def _may_delete(self, item: Object) -> bool:
        if uid(item) in self._in_use:
            return False
        is_kept = item["metadata"].get("annotations", {}).get(RESOURCE_POLICY) == "keep"
        if is_kept or item["kind"] in manifest.NEVER_DELETED:
            self.warnings.append(f"{title(item)} is in no add-on now. It may hold data, and stays.")
            return False
        return True

    def _save(self) -> None:
        self._inventory.save(self.kubectl, self.deadline)


def _is_custom(item: Object) -> bool:
    group = manifest.reference(item).group
    return "." in group and not group.endswith(".k8s.io")
