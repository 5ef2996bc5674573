"""Apply a user's SLS and reboot, with the flow killed after the first reboot."""

import secrets

from saltern_lab.layout import MASTER
from tests.faults import checks
from tests.faults.rig import expect
from tests.faults.trial import Scenario

MARK = "/etc/patched"
BOOTS = "/var/lib/boot-ids"
BOOT_COUNTER = f"""\
[Service]
Type=oneshot
ExecStart=/bin/sh -c 'cat /proc/sys/kernel/random/boot_id >> {BOOTS}'

[Install]
WantedBy=multi-user.target
"""


def patch(trial):
    rig, random, token = trial.rig, trial.random("nodes"), f"patch-{secrets.token_hex(4)}"
    member, worker = random.choice(rig.holders("etcd")), random.choice(rig.holders("worker"))
    arguments = {"apply": ["os_patch"], "reboot": True, "only": [member, worker]}
    sls = f"{MARK}:\n  file.managed:\n    - contents: {token}\n"
    rig.write(MASTER, "/srv/salt/os_patch.sls", sls)
    # The master may have cached a list of its files that lacks the new one.
    rig.output(MASTER, "salt-run", "fileserver.clear_file_list_cache")
    for host in rig.lab.hosts:
        rig.write(host, BOOTS, "")
        rig.write(host, "/etc/systemd/system/boot-ids.service", BOOT_COUNTER)
        rig.output(host, "systemctl", "enable", "boot-ids.service")

    with trial.case("killed-after-reboot") as row:
        rig.operator.kubectl("cordon", worker)
        with rig.start("update", arguments) as run:
            first = run.reach_first(r"reboot \w+$").split()[-1]
            checks.eventually(f"{first} to reboot", lambda: expect(_boots(rig, first), "Not yet."))
            row.happened = f"{first} rebooted; {run.kill_by(trial.random('kill').random())}"
        expect("killed" in row.happened, "The update ended before it could be killed.")
        checks.require_quorum(rig)
        rig.lab.start(first)
        rig.finish("update", arguments)

        for host in rig.lab.hosts:
            chosen = host in arguments["only"]
            boots = _boots(rig, host)
            expect(boots == [checks.boot_id(rig, host)] * chosen, f"{host}'s new boots: {boots}.")
            patched = rig.succeeds(host, "grep", "-q", token, MARK)
            expect(patched == chosen, f"{host} was {'' if patched else 'not '}patched.")
        left = checks.cordoned(rig)
        expect(left == {worker}, f"Cordoned: {sorted(left)}. The operator had cordoned {worker}.")
        rig.operator.kubectl("uncordon", worker)
        row.happened += f"; {member} and {worker} each rebooted once"


def _boots(rig, host):
    return rig.output(host, "cat", BOOTS).split()


SCENARIOS = [Scenario("patch", ["killed-after-reboot"], patch)]
