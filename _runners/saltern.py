"""Run Saltern's flows, look at a cluster, and back it up."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import salt.loader
import salt.utils.crypt
import salt.utils.jid
import salt.utils.network
import salt.version

import saltern_library

saltern_library.use_beside(__file__, master=True)

from saltern import config
from saltern.backup import snapshot as snapshots
from saltern.care import healing, policy
from saltern.care.jobs import Care
from saltern.care.pillars import Pillars
from saltern.common import commands
from saltern.common.errors import InvalidInput, SalternError
from saltern.common.model import Cluster
from saltern.common.wording import listed, size
from saltern.config import values
from saltern.engine import events
from saltern.engine import history as flow_history
from saltern.engine.result import Result
from saltern.flows.adopt import discover as discovery
from saltern.observe.master import Master
from saltern.record import store
from saltern.reports import kubeconfig as kubeconfigs
from saltern.reports import recovery_key as recovery
from saltern.reports import support_bundle as bundle
from saltern.reports import user_data as new_host
from saltern.reports.status import report, screen
from saltern_master import caller, connection, orchestration, pillar, schedule

__context__: dict[str, Any]
__opts__: dict[str, Any]
__salt__: dict[str, Any]

log = logging.getLogger(__name__)

_STATUS_SILENCE = 5  # seconds; nothing is done to a node that is wrongly taken for silent
_RECONNECTING = 120  # seconds within which minions have found a master that restarted


def bootstrap(*words: object, **arguments: object) -> dict[str, Any]:
    """Build the cluster, or add the pillar's new nodes to it.

    - ``target``: a removed node to let in again, or a node to give its removed roles back.
    - ``skip``: workers and admin nodes to leave out, such as ones that are down.
    - ``test=True``: show the plan, and change nothing.
    - ``pillarenv``, ``saltenv``: the environments of the cluster's pillar and of your states.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.bootstrap test=True
    """
    return _flow("bootstrap", words, arguments)


def adopt(*words: object, **arguments: object) -> dict[str, Any]:
    """Take over the running kubeadm cluster that the pillar describes.

    - ``cancel=true``: give the nodes of an unfinished adoption back to kubeadm.
    - ``test=True``: show the plan, and change nothing.
    - ``pillarenv``, ``saltenv``: the environments of the cluster's pillar and of your states.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.adopt test=True
    """
    return _flow("adopt", words, arguments)


def discover(minion: object = None, saltenv: str | None = None, **others: object) -> dict[str, Any]:
    """Print the pillar of the kubeadm cluster that has the control-plane node ``minion``.

    It changes nothing, prints no secret, and lists what it cannot carry over. ``saltenv`` is the
    file server environment to use.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.discover m1 > cluster.sls
    """
    try:
        _require_none(others)
        if minion is None:
            raise InvalidInput("Name a control-plane minion: salt-run saltern.discover MINION")
        route = _set_route(None, saltenv, is_runner=True)
        silence = config.defaults()["timeouts"]["silence"]
        master = connection.master(__opts__, silence, route.saltenv)
        data, text = discovery.report(master, str(minion), connection.minions(__opts__))
    except SalternError as error:
        return _failure(error)
    return _result(data, text, ok=True)


def update(*words: object, **arguments: object) -> dict[str, Any]:
    """Apply the pillar's versions and settings to the nodes, one at a time.

    - ``only``: the nodes or roles to update.
    - ``skip``: workers and admin nodes to leave out, such as ones that are down.
    - ``apply``: your SLS names, to apply to each node while it is drained.
    - ``reboot=true``: reboot each node while it is drained.
    - ``restart``: daemons to restart even if nothing has changed.
    - ``renew_certificates=true``: renew every certificate now.
    - ``evict_bare_pods=true``: let a drain evict Pods that have no controller.
    - ``plan``: the digest of a preview. A run that would change anything else is refused.
    - ``cancel=true``: call off an update that has stopped.
    - ``test=True``: show the plan, and change nothing.
    - ``pillarenv``, ``saltenv``: the environments of the cluster's pillar and of your states.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.update only=w1
        salt-run saltern.update apply=os.patches reboot=true
    """
    return _flow("update", words, arguments)


def remove(*targets: object, **arguments: object) -> dict[str, Any]:
    """Remove a node and give its roles to a replacement, or remove several workers.

    - ``target``: its minion ID, or a list of workers. The name can be left out.
    - ``replacement``: the node that takes its roles. By default Saltern chooses one.
    - ``roles``: take only these roles off the node, which stays.
    - ``shrink=true``: use no replacement.
    - ``decommission=true``: also power the target off, and delete its Salt key.
    - ``powered_off``: nodes that do not answer, and that you have made sure are off.
    - ``abandon_volumes=true``: accept the loss of the target's local volumes.
    - ``evict_bare_pods=true``: let a drain evict Pods that have no controller.
    - ``cancel=true``: call off a removal that has stopped.
    - ``test=True``: show the plan, and change nothing.
    - ``pillarenv``, ``saltenv``: the environments of the cluster's pillar and of your states.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.remove m1 replacement=s1
        salt-run saltern.remove w3 w4
    """
    return _flow("removal", targets, arguments)


def defrag(*words: object, **arguments: object) -> dict[str, Any]:
    """Defragment etcd's members in turn, and disarm a NOSPACE alarm.

    - ``test=True``: show the plan, and change nothing.
    - ``pillarenv``, ``saltenv``: the environments of the cluster's pillar and of your states.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.defrag
    """
    return _flow("defrag", words, arguments)


def renew(*words: object, **arguments: object) -> dict[str, Any]:
    """Renew the certificates that are due, and change nothing else.

    - ``test=True``: show the plan, and change nothing.
    - ``pillarenv``, ``saltenv``: the environments of the cluster's pillar and of your states.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.renew
    """
    return _flow("renew", words, arguments)


def rotate(*words: object, **arguments: object) -> dict[str, Any]:
    """Replace the CAs, the service-account key and the encryption key of the running cluster.

    - ``what``: any of ``cas``, ``service-account-key`` and ``encryption-key``. All by default.
    - ``confirm``: the cluster's name. It is required to replace the CAs.
    - ``evict_bare_pods=true``: let a drain evict Pods that have no controller.
    - ``test=True``: show the plan, and change nothing.
    - ``pillarenv``, ``saltenv``: the environments of the cluster's pillar and of your states.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.rotate confirm=prod test=True
        salt-run saltern.rotate what=encryption-key
    """
    return _flow("rotate", words, arguments)


def restore(*words: object, **arguments: object) -> dict[str, Any]:
    """Start etcd again from a snapshot or from a member's own data, or bring back the record.

    - ``snapshot``: ``latest``, a name or a path; or ``survivor`` for a member's newest data.
    - ``confirm``: the cluster's name. It is required if newer data would be lost.
    - ``powered_off``: nodes that do not answer, and that you have made sure are off.
    - ``record_only=true``: bring back the master's record, and leave etcd alone.
    - ``key``: the path of the recovery key, if this master lacks it.
    - ``test=True``: show the plan, and change nothing.
    - ``pillarenv``, ``saltenv``: the environments of the cluster's pillar and of your states.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.restore snapshot=survivor powered_off=m1,m2
        salt-run saltern.restore record_only=true key=/root/prod-recovery.key
    """
    return _flow("restore", words, arguments)


def reset(*words: object, **arguments: object) -> dict[str, Any]:
    """Destroy the cluster, and clean its hosts.

    - ``confirm``: the cluster's name. It is required.
    - ``powered_off``: nodes that do not answer, and that you have made sure are off.
    - ``test=True``: show the plan, and change nothing.
    - ``pillarenv``, ``saltenv``: the environments of the cluster's pillar and of your states.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.reset confirm=prod
    """
    return _flow("reset", words, arguments)


def verify(*words: object, **arguments: object) -> dict[str, Any]:
    """Run the final check alone, with a Pod on every node, and name each broken path.

    - ``skip``: nodes to leave out, such as ones that are down.
    - ``test=True``: show the plan, and change nothing.
    - ``pillarenv``, ``saltenv``: the environments of the cluster's pillar and of your states.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.verify
    """
    return _flow("verify", words, arguments)


def maintenance(*targets: object, **arguments: object) -> dict[str, Any]:
    """Take a node out of service for a repair, or bring it back up to date.

    - ``target``: its minion ID. The name can be left out.
    - ``end=true``: bring it back.
    - ``evict_bare_pods=true``: let the drain evict Pods that have no controller.
    - ``test=True``: show the plan, and change nothing.
    - ``pillarenv``, ``saltenv``: the environments of the cluster's pillar and of your states.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.maintenance m3
        salt-run saltern.maintenance m3 end=true
    """
    return _flow("maintenance", targets, arguments)


def heal(*targets: object, **arguments: object) -> dict[str, Any]:
    """Fence, replace or return the nodes that have died, in each cluster that has ``heal.enabled``.

    ``saltern setup`` schedules it.

    - ``target``: fence this node now, or return it to service. The name can be left out.
    - ``powered_off``: the target, if you have made sure that it is off. No hook is needed then.
    - ``test=True``: say what it would do or why not, and change nothing.
    - ``pillarenv``, ``saltenv``: the environments of one cluster's pillar and of your states.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.heal test=True
        salt-run saltern.heal w2 powered_off=w2
    """
    named: dict[str, Any] = {
        key: value for key, value in arguments.items() if not key.startswith("__")
    }
    if targets or named.keys() - {"test", "pillarenv", "saltenv"}:
        return _flow("heal", targets, arguments)
    try:
        is_test = values.flag("test", named.pop("test", False))
        results = healing.everywhere(store.root(__opts__), _pillars(), _healing, test=is_test)
        if named:
            cluster = _cluster(named.get("pillarenv"), named.get("saltenv"), (), is_runner=True)
            results = iter([_healing(cluster).run(test=is_test)])
        return _jobs(results, "No cluster has been bootstrapped.", is_test)
    except SalternError as error:
        return _failure(error)


def history(
    jid: object = None, pillarenv: str | None = None, saltenv: str | None = None, **others: object
) -> dict[str, Any]:
    """Show who ran which flow and how it ended, or with ``jid`` each step of one flow.

    ``pillarenv`` and ``saltenv`` name the cluster's environments, if the master has several.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.history
        salt-run saltern.history 20260101120000000000
    """
    try:
        cluster = _cluster(pillarenv, saltenv, others, is_runner=True)
        if jid is None:
            data, text = flow_history.listing(_master(cluster), cluster)
        else:
            data, text = flow_history.one(_master(cluster), cluster, values.text("jid", str(jid)))
    except SalternError as error:
        return _failure(error)
    return _result(data, text, ok=True)


def status(
    pillarenv: str | None = None, saltenv: str | None = None, **others: object
) -> dict[str, Any]:
    """Show the cluster's health, each problem and its fix. Exit with 1 unless it is healthy.

    ``pillarenv`` and ``saltenv`` name the cluster's environments, if the master has several.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.status
        salt-run saltern.status --out=json
        salt-run saltern.status --out=prometheus
    """
    try:
        # People get the short commands. Programs keep the ones that they know from the JSON.
        cluster = _cluster(pillarenv, saltenv, others, is_runner=caller.is_person(__opts__))
        found = report.gather(_master(cluster, _STATUS_SILENCE), cluster)
    except SalternError as error:
        return _result(report.failure(error), str(error), ok=False)
    return _result(found, screen.render(found), ok=found["healthy"])


def support_bundle(
    output: object = None,
    pillarenv: str | None = None,
    saltenv: str | None = None,
    **others: object,
) -> dict[str, Any]:
    """Collect status, history, versions, journals and configuration, with no secret in them.

    They go to the new file ``output``, a ``.tar.gz``. ``pillarenv`` and ``saltenv`` name the
    cluster's environments, if the master has several.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.support_bundle output=/root/prod-support.tar.gz
    """
    try:
        cluster = _cluster(pillarenv, saltenv, others, is_runner=True)
        versions = "\n".join(salt.version.versions_report())
        data, text = bundle.write(_master(cluster), cluster, output, _served(), versions)
    except SalternError as error:
        return _failure(error)
    return _result(data, text, ok=True)


def snapshot(
    member: str | None = None,
    pillarenv: str | None = None,
    saltenv: str | None = None,
    **others: object,
) -> dict[str, Any]:
    """Save a verified snapshot of etcd and the record on the master, in one encrypted file.

    With ``member``, take whatever that member holds, even if etcd has no quorum. ``pillarenv`` and
    ``saltenv`` name the cluster's environments, if the master has several.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.snapshot
        salt-run saltern.snapshot member=m3
    """
    name = None
    try:
        name = (cluster := _cluster(pillarenv, saltenv, others)).name
        taken = snapshots.take(_master(cluster), cluster, None if member is None else str(member))
    except SalternError as error:
        _report(Result.refused("snapshot", name, error))
        return _failure(error)
    about = taken.manifest
    text = f"Saved and verified {taken.path}: {size(about.size)} from {about.member}."
    return _result({"path": str(taken.path), **asdict(about)}, text, ok=True)


def recovery_key(
    output: object = None,
    pillarenv: str | None = None,
    saltenv: str | None = None,
    **others: object,
) -> dict[str, Any]:
    """Write the key that opens the snapshots and the nodes' copies of the record.

    It goes to the new file ``output``, and is never printed. Keep that file off the master.
    ``pillarenv`` and ``saltenv`` name the cluster's environments, if the master has several.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.recovery_key output=/root/prod-recovery.key
    """
    try:
        cluster = _cluster(pillarenv, saltenv, others, is_runner=True)
        data, text = recovery.export(_master(cluster), cluster, output, _served())
    except SalternError as error:
        return _failure(error)
    return _result(data, text, ok=True)


def care(test: object = False, **others: object) -> dict[str, Any]:
    """Take the snapshots and renew the certificates that are due, for every recorded cluster.

    ``saltern setup`` schedules it. With ``test=True`` it only says what is due.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.care test=True
    """
    is_test = False
    try:
        _require_none(others)
        is_test = values.flag("test", test)
        _report_hidden_jobs()
        return _jobs(_care().run(test=is_test), "Nothing is due.", is_test)
    except SalternError as error:
        if not is_test:
            _report(Result.refused("care", None, error))
        return _failure(error)


def kubeconfig(
    pillarenv: str | None = None,
    saltenv: str | None = None,
    user: object = None,
    groups: object = None,
    days: object = None,
    output: object = None,
    **others: object,
) -> str | dict[str, Any]:
    """Print a kubeconfig that logs in through Dex. It holds no secret, so anybody may have it.

    With ``user``, issue one with a certificate for that name and ``groups``, which lasts ``days``.
    That one is written to the new file ``output``, and noted in the history. ``pillarenv`` and
    ``saltenv`` name the cluster's environments, if the master has several.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.kubeconfig > kubeconfig
        salt-run saltern.kubeconfig user=alice groups=dev days=7 output=/root/alice.kubeconfig
    """
    try:
        cluster = _cluster(pillarenv, saltenv, others)
        record = _master(cluster).store_of(cluster).load()
        if record is None or not record.state.established:
            raise SalternError(f"Cluster {cluster.name} has not been bootstrapped.")
        given = {"user": user, "groups": groups, "days": days, "output": output}
        if all(value is None for value in given.values()):
            return kubeconfigs.for_login(record)
        data, text = kubeconfigs.write(_master(cluster), cluster, record, given, _served())
    except SalternError as error:
        return _failure(error)
    return _result(data, text, ok=True)


def user_data(
    node: object = None,
    part: object = "user-data",
    pillarenv: str | None = None,
    saltenv: str | None = None,
    **others: object,
) -> str | dict[str, Any]:
    """Print a cloud-config for the new host ``node``. It holds no secret.

    With ``part=network``, print the network config that gives the host its static address.
    ``pillarenv`` and ``saltenv`` name the cluster's environments, if the master has several.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.user_data w3 > user-data
        salt-run saltern.user_data w3 part=network > network-config
    """
    try:
        master = new_host.MasterIdentity(
            __opts__,
            fingerprint=salt.utils.crypt.pem_finger(new_host.key_file(__opts__)),
            addresses=[*salt.utils.network.ip_addrs(), *salt.utils.network.ip_addrs6()],
        )
        cluster = _cluster(pillarenv, saltenv, others)
        return new_host.render(cluster, node, part, master)
    except SalternError as error:
        return _failure(error)


def _flow(name: str, words: Sequence[object], arguments: dict[str, Any]) -> dict[str, Any]:
    pillarenv, saltenv = arguments.pop("pillarenv", None), arguments.pop("saltenv", None)
    _set_route(pillarenv, saltenv, is_runner=True)
    jid = globals().get("__jid__")  # the scheduler gives none
    result = orchestration.run(__salt__["state.orchestrate"], name, words, arguments, jid)
    if not result.ok and __opts__.get("__cli") != "salt-run":
        log.error("Saltern's %s did not complete: %s", name, result.text)
    if not result.ok and name == "renew" and not arguments.get("test"):
        _announce(result)
    return _result(result.to_dict(), result.text, ok=result.ok)


def _served() -> list[str]:
    return [root for roots in __opts__["file_roots"].values() for root in roots]


def _jobs(running: Iterable[Result], if_none: str, is_test: bool) -> dict[str, Any]:
    """Each failure is reported at once, since the next job may take long."""
    results = []
    for result in running:
        results.append(result)
        if not result.ok and not is_test:
            _report(result)
    text = "\n\n".join(it.text if it.ok else f"{_failed(it)} {it.text}" for it in results)
    data = {"jobs": [result.to_dict() for result in results]}
    return _result(data, text or if_none, ok=all(result.ok for result in results))


def _unattended(flow: str, test: bool = False) -> Result:
    arguments = {"test": True} if test else {}
    return orchestration.run(__salt__["state.orchestrate"], flow, (), arguments, None)


def _pillars() -> Pillars:
    def read(route: commands.Route) -> Cluster:
        return pillar.cluster(__opts__, grains(), route.pillarenv)

    grains = cache(lambda: salt.loader.grains(dict(__opts__)))
    return Pillars(read, _set_route(None, None, is_runner=True), pillar.environments(__opts__))


def _care() -> Care:
    return Care(
        records=store.root(__opts__),
        policy=policy.Policy.read(__opts__.get(policy.OPTION)),
        pillars=_pillars(),
        master=_master,
        renew=partial(_unattended, "renew"),
        other_jobs=partial(schedule.running, __opts__),
        patience=0 if __opts__.get("__cli") == "salt-run" else _RECONNECTING,
    )


def _healing(cluster: Cluster) -> healing.Healing:
    return healing.Healing(cluster, partial(_master, cluster), partial(_unattended, "heal"))


def _report_hidden_jobs() -> None:
    if hidden := schedule.hidden(__opts__):
        log.error(
            "The master does not run %s from %s: a `schedule` in master.d replaces that one. "
            "Move the jobs to a file in master.d, and restart the master.",
            listed(hidden),
            __opts__["conf_file"],
        )


def _report(failure: Result) -> None:
    if __opts__.get("__cli") != "salt-run":  # nobody reads what a scheduled run returns
        log.error("%s %s", _failed(failure), failure.text)
    _announce(failure)


def _failed(result: Result) -> str:
    whose = f" for cluster {result.cluster}" if result.cluster else ""
    return f"saltern.{result.flow} failed{whose}:"


def _announce(failure: Result) -> None:
    jid = globals().get("__jid__") or salt.utils.jid.gen_jid(__opts__)
    events.failed(partial(connection.fire, __opts__), jid, failure)


def _cluster(
    pillarenv: str | None, saltenv: str | None, others: Collection[str], *, is_runner: bool = False
) -> Cluster:
    _require_none(others)
    route = _set_route(pillarenv, saltenv, is_runner=is_runner)
    return pillar.cluster(__opts__, salt.loader.grains(dict(__opts__)), route.pillarenv)


def _require_none(others: Collection[str]) -> None:
    """Refuse unknown arguments. Salt would print the function's help and exit 0."""
    if unknown := [name for name in others if not name.startswith("__")]:
        raise InvalidInput(f"This function takes no argument named {listed(unknown)}.")


def _set_route(pillarenv: str | None, saltenv: str | None, *, is_runner: bool) -> commands.Route:
    saltenv = str(saltenv or __opts__.get("saltenv") or "base")
    pillarenv = pillar.environment(__opts__, pillarenv and str(pillarenv), saltenv)
    commands.ROUTE.set(route := commands.Route(pillarenv, saltenv, is_runner))
    return route


def _master(cluster: Cluster, most_silence: float = float("inf")) -> Master:
    silence = min(most_silence, cluster.options["timeouts"]["silence"])
    return connection.master(__opts__, silence, commands.ROUTE.get().saltenv)


def _failure(error: SalternError) -> dict[str, Any]:
    return _result({"error": str(error)}, str(error), ok=False)


def _result(data: dict[str, Any], text: str, *, ok: bool) -> dict[str, Any]:
    """The context marks the job as failed. The exit code is taken from the result alone."""
    __context__["retcode"] = retcode = 0 if ok else 1
    shown = {} if __opts__.get("output") else {"outputter": "saltern_text", "text": text}
    return {**data, **shown, "retcode": retcode}
