"""Settings that leave a daemon alive and useless. Each must cost one node, which is put back."""

import re

from saltern.common import paths
from tests.faults import web
from tests.faults.rig import expect
from tests.faults.trial import Scenario
from tests.faults.updates import invocations

NOWHERE = "https://127.0.0.1:6434"
UNITS = {
    "etcd": "etcd",
    "api": "kube-apiserver",
    "controller_manager": "kube-controller-manager",
    "scheduler": "kube-scheduler",
    "kubelet": "kubelet",
    "kube_proxy": "kube-proxy",
}
# Each with what the failure must say.
SETTINGS = {
    "scheduler-no-api": ("scheduler", "master", NOWHERE, "has not taken the lease"),
    "no-replica-sets": ("controller_manager", "controllers", "*,-replicaset", "has made no Pod"),
    "no-endpoints": ("controller_manager", "controllers", "*,-endpointslice", "EndpointSlice"),
    "max-pods": ("kubelet", "max-pods", "1", "lost Pods|no room"),
    "always-evicting": ("kubelet", "eviction-hard", "pid.available<99999999", "Pressure|lost Pods"),
    "proxy-no-api": ("kube_proxy", "master", NOWHERE, "Services are broken"),
    "other-audience": ("api", "api-audiences", "elsewhere", "rejects a service account's token"),
    "no-tokens": ("api", "disable-admission-plugins", "ServiceAccount", "without mounting"),
    "small-requests": ("etcd", "max-request-bytes", "20000", "to take a write"),
}


def damage(trial):
    rig = trial.rig
    url = web.deploy(rig)
    for case in trial.cases:
        section, flag, value, words = SETTINGS[case]
        with trial.case(case) as row, web.calling(rig, url, row):
            rig.configure(**{section: {"extra_args": {flag: value}}})
            units = _unit_files(rig, UNITS[section])
            try:
                result = rig.attempt("update")
            finally:
                rig.configure(**{section: {"extra_args": {}}})
            row.happened = f"{UNITS[section]} `--{flag}={value}`: exit {result.returncode}"
            expect(result.returncode == 1, "The update did not fail.")
            stop = result.output.partition("Stopped at step")[2]
            expect("The gate failed" in stop, "The daemon's own health check caught it.")
            expect(re.search(words, stop), f"The failure does not say {words!r}.")
            expect("journal lines" in stop, "The journal was not shown.")
            after = _unit_files(rig, UNITS[section])
            reached = [host for host in units if after[host] != units[host]]
            expect(len(reached) == 1, f"It reached {reached}.")
            expect(f"Rolled back: {reached[0]}." in stop, f"{reached[0]} was not rolled back.")
            expect(all(after[host][0] == units[host][0] for host in units), "A unit still differs.")
            expect(f"{UNITS[section]}: old on" in stop, "It does not say what runs what now.")
            row.happened += f"; reached {reached[0]} alone, rolled back"
            rig.finish("update", {"cancel": True})
    web.delete(rig)


def _unit_files(rig, unit):
    """By host, the unit's text and when it was last written."""
    files = {host: rig.lab.path(host, paths.unit(unit)) for host in rig.lab.hosts}
    return {
        host: (it.read_text(), it.stat().st_mtime_ns) for host, it in files.items() if it.exists()
    }


def restart(trial):
    """Every gate, on settings that are good."""
    rig = trial.rig
    url = web.deploy(rig)
    with trial.case("none", reads=True) as row, web.calling(rig, url, row):
        before = invocations(rig)
        output = rig.finish("update", {"restart": list(UNITS.values())})
        after = invocations(rig)
        restarted = {unit for (host, unit), it in before.items() if after[host, unit] != it}
        missed = [
            key for key, it in before.items() if key[1] in restarted and it and after[key] == it
        ]
        expect(
            restarted == {*UNITS.values()} and not missed, f"Restarted {restarted}, not {missed}."
        )
        row.happened = f"`restart` of six daemons passed {output.count('gate: ')} gates; exit 0"
    web.delete(rig)


SCENARIOS = [
    Scenario("damage", ["none"], restart),
    Scenario("damage", list(SETTINGS), damage, separable=True),
]
