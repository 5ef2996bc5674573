"""An upgrade is undone, the master's records are lost, and then most of etcd's members."""

import json
import re

from saltern_lab.layout import MASTER
from tests.faults import checks, disasters, space, upgrade
from tests.faults.disasters import KEY, RECORD, SHELF
from tests.faults.replacement import Replacement
from tests.faults.rig import expect
from tests.faults.trial import Scenario

OLD = "1.33.4"
COPY = "/etc/saltern/record"


def upgrade_undone(trial):
    rig = trial.rig
    with trial.case("upgrade-undone") as row:
        disasters.write_secret(rig, "before")
        rig.configure(kubernetes={"version": upgrade.KUBERNETES})
        [command] = re.findall(r"(?m)^ *(salt-run .*before-upgrade.*)$", rig.finish("update"))
        upgrade.require_versions(rig)
        disasters.write_secret(rig, "after")
        rig.configure(kubernetes={"version": OLD})
        disasters.paste(rig, command)
        upgrade.require_versions(rig, OLD)
        expect(disasters.secrets(rig) == {"before": "before"}, "The Secrets are not those of then.")
        expect("Nothing to change" in rig.attempt("update", test=True).output, "Work is left.")
        rig.operator.kubectl("delete", "secret", "before")
        row.happened = f"{OLD} to {upgrade.KUBERNETES}; the printed command brought {OLD} back"


def records_lost(trial):
    rig = trial.rig
    replacement = Replacement.choose(rig, trial.random("target"))
    gone = replacement.target
    with trial.case("records-lost") as row:
        disasters.write_secret(rig, "before")
        keys = _keys(rig)
        rig.power_off(gone)
        checks.require_quorum(rig)
        rig.finish("removal", replacement.arguments)
        rig.finish("rotate", {"confirm": "lab"})
        disasters.write_secret(rig, "after")
        key = disasters.export_key(rig)
        disasters.snapshot(rig)
        keys += _keys(rig)
        _require_none_in_clear(rig, keys, MASTER, SHELF, "/var/cache/salt")

        rig.output(MASTER, "find", "/var/lib/saltern", "-mindepth", "1", "-delete")
        rig.heal()
        rig.refusal("update", None, "no recovery key that opens it")
        rig.write(MASTER, KEY, key)
        rig.finish("restore", {"record_only": True, "key": KEY})
        rig.output(MASTER, "rm", KEY)
        checks.eventually("its minion", lambda: disasters.diagnosis(rig, f"{gone} was removed"))
        expect(not rig.succeeds(MASTER, "test", "-e", f"{RECORD}/nodes/{gone}.json"), "It is back.")
        expect(gone not in rig.operator.nodes(), f"{gone} has a Node.")
        expect(disasters.secrets(rig) == {"before": "before", "after": "after"}, "Secrets differ.")
        row.happened = (
            f"after {gone}'s removal and a rotation, the key and the pillar brought the record "
            f"back; {gone} stays out, and every Secret reads"
        )
    with trial.case("nothing-in-clear") as row:
        for host in (*replacement.staying, replacement.spare, gone):
            expect(rig.succeeds(host, "test", "-s", COPY), f"{host} has no copy.")
            _require_none_in_clear(rig, keys, host, COPY, "/var/cache/salt")
        disasters.snapshot(rig)
        _require_none_in_clear(rig, keys, MASTER, SHELF, "/var/cache/salt")
        row.happened = f"none of {len(keys)} keys is in a snapshot, a cache or a node's copy"
        replacement.finish(rig)
        rig.operator.kubectl("delete", "secret", "before", "after")


def full_restored(trial):
    rig = trial.rig
    with trial.case("full-restored") as row:
        space.set_quota(rig, space.QUOTA)
        rig.finish("update")
        space.fill(rig, lambda number: "rewritten")
        rig.finish("restore", {"snapshot": disasters.snapshot(rig), "confirm": "lab"})
        space.require_writes(rig)
        rig.operator.kubectl("delete", "configmaps", "--selector=filler")
        row.happened = "a snapshot that was taken under NOSPACE: exit 0, and etcd takes writes"


def survivor(trial):
    rig = trial.rig
    *gone, left = rig.holders("etcd")
    with trial.case("survivor") as row:
        disasters.snapshot(rig)
        checks.make_leader(rig, gone[0])
        disasters.write_secret(rig, "last")
        for host in gone:
            rig.power_off(host)
        _, command = checks.eventually("no quorum", lambda: disasters.diagnosis(rig, "no quorum"))
        rig.refusal("restore", {**disasters.LATEST, "powered_off": gone}, f"newer data on {left}")
        disasters.paste(rig, command)
        expect(disasters.secrets(rig) == {"last": "last"}, "The last write is gone.")
        row.happened = f"{' and '.join(gone)} powered off; what status printed kept the last write"
    for host in gone:
        rig.delete_from_pillar(host)


def _keys(rig):
    """One line of each, since a leak may have broken or escaped its lines."""
    keyring = json.loads(rig.output(MASTER, "cat", f"{RECORD}/keyring.json"))["data"]
    private = [
        keyring["service_account_key"],
        *(it["key"] for it in keyring["authorities"].values()),
    ]
    return [
        *(it.splitlines()[2] for it in private),
        keyring["encryption_key"],
        *keyring["recovery_keys"],
    ]


def _require_none_in_clear(rig, keys, host, *places):
    found = rig.lab.run(host, ["grep", "-rlaF", *(f"--regexp={it}" for it in keys), *places])
    expect(not found.stdout, f"On {host}, a key is in {found.stdout}")
    is_seen = rig.succeeds(MASTER, "grep", "-qF", "-e", keys[-1], f"{RECORD}/keyring.json")
    expect(is_seen, "The search finds no key where there is one.")


SCENARIOS = [
    Scenario("way-back", ["upgrade-undone"], upgrade_undone, loses_writes=True),
    Scenario("way-back", ["records-lost", "nothing-in-clear"], records_lost, loses_writes=True),
    Scenario("way-back", ["full-restored"], full_restored, loses_writes=True),
    Scenario("way-back", ["survivor"], survivor, loses_writes=True, spends_lab=True),
]
