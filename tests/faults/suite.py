"""Choose cases by name and run them.

rows = suite.run(lab, ["kill-replacement/promote", "hosts/2-remove"], logs=tmp_path)
assert all(row.passed for row in rows), table(rows)
"""

import traceback

from saltern.common.errors import InvalidInput, SalternError
from tests.faults import (
    addons,
    admin,
    care,
    charts,
    checks,
    damage,
    dead,
    disasters,
    dual_stack,
    heal,
    hosts,
    kills,
    kubeadm,
    maintenance,
    metrics,
    network,
    partition,
    patching,
    platforms,
    release,
    rotation,
    settings,
    site,
    space,
    stale,
    steady,
    updates,
    upgrade,
    virtual_ip,
    way_back,
    workloads,
)
from tests.faults.rig import SHORT_TIMEOUTS, Rig
from tests.faults.trial import Trial

SCENARIOS = [
    scenario
    for module in (
        *(kills, hosts, partition, dead, workloads),
        *(updates, damage, space, upgrade, patching),
        *(disasters, way_back, stale, release, site),
        *(settings, network, dual_stack, charts, addons, platforms, heal, maintenance, metrics),
        *(steady, virtual_ip, admin, care, rotation, kubeadm),
    )
    for scenario in module.SCENARIOS
]
CASES = [f"{it.group}/{case}" for it in SCENARIOS for case in it.cases]


def select(names):
    """Each scenario with the cases to run in it. No names means everything."""
    if unknown := set(names) - {*CASES, *(it.group for it in SCENARIOS)}:
        raise InvalidInput(f"No group or case is named {', '.join(sorted(unknown))}. See --list.")
    chosen = []
    for it in SCENARIOS:
        whole = not names or it.group in names
        if cases := [case for case in it.cases if whole or f"{it.group}/{case}" in names]:
            chosen.append((it, cases if it.separable else it.cases))
    return chosen


def run(lab, names, logs, seed=0):
    """Return every row, and leave the lab up."""
    return [row for rows in play(lab, select(names), logs, seed) for row in rows]


def play(lab, selection, logs, seed):
    """Yield each scenario's rows as it ends. One that fails does not stop the next."""
    rig, suspect = Rig(lab, logs), True
    for scenario, cases in selection:
        trial = Trial(rig, scenario, seed, cases)
        if reason := scenario.skip_reason():
            trial.skip(reason)
            print(f"Skipped {scenario.group}: {reason}.", flush=True)
            yield list(trial.rows.values())
            continue
        try:
            if not scenario.own_lab:
                _prepare(rig, scenario.fresh, suspect)
            if scenario.spends_lab:
                rig.spend()
            trial.play()
            suspect = False
        except Exception as error:  # noqa: BLE001 - it fails these rows, and is printed in full
            trial.abandon(error)
            suspect = True
            report = f"{scenario.group} failed. Flow logs: {logs}\n{traceback.format_exc()}"
            (logs / f"failed-{scenario.group}-{cases[0]}.log").write_text(report)
            print(report, flush=True)
        if not all(row.passed for row in trial.rows.values()):
            rig.save_journals(f"failed-{scenario.group}-{cases[0]}")
        yield list(trial.rows.values())


def _prepare(rig, fresh, suspect):
    if rig.lab.is_up and not _is_reusable(rig, fresh, suspect):
        print("Replacing the lab with a fresh one.", flush=True)
        rig.lab.down()
    if not rig.lab.is_up:
        rig.down.clear()
        rig.lab.up()
    if not fresh:
        if not rig.has_cluster():
            rig.finish("bootstrap")
        rig.configure(timeouts=SHORT_TIMEOUTS)


def _is_reusable(rig, fresh, suspect):
    if rig.is_spent:
        return False
    try:
        rig.heal()
        if not rig.has_cluster():
            return True
        if fresh:
            return False
        if suspect:
            checks.require_health(rig, seconds=20)
            # Refused beside an unfinished flow, which would hold up the next case too.
            return rig.attempt("bootstrap", test=True).returncode == 0
    except SalternError as error:
        print(f"The cluster is not healthy: {error}", flush=True)
        return False
    return True
