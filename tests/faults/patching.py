"""Patch hosts: a user's SLS and a reboot, then the held packages. The flow is killed in each."""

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
HELD = ("containerd", "haproxy", "runc")
# The lab has no network. This repository has the installed packages again, under a later version.
# apt waits before it installs anything, for as long as the file `hold` is there.
PUBLISH = """\
mkdir -p /srv/apt && cd /srv/apt && : > Packages
for name; do
  rm -rf tree && mkdir -p tree/DEBIAN
  dpkg -L $name | tail -n +2 | while read -r path; do
    if [ -f "$path" ]; then echo "$path"; fi
  done | tar -cf - -T - 2>/dev/null | tar -xf - -C tree
  for part in conffiles preinst postinst prerm postrm; do
    if [ -e /var/lib/dpkg/info/$name.$part ]; then
      cp /var/lib/dpkg/info/$name.$part tree/DEBIAN/$part
    fi
  done
  if [ -e tree/DEBIAN/conffiles ]; then
    for path in $(grep ^/ tree/DEBIAN/conffiles); do
      case $path in *.cfg|*.toml) echo "# As the package has it." > tree$path;; esac
    done
  fi
  dpkg -s $name | sed '/^Status:/d; /^Conffiles:/d; /^ \\//d; s/^Version:.*/&+1/' \\
    > tree/DEBIAN/control
  dpkg-deb -Znone --build tree $name.deb > /dev/null
  { dpkg-deb --field $name.deb
    echo "Filename: ./$name.deb"
    echo "Size: $(stat -c %s $name.deb)"
    echo "SHA256: $(sha256sum < $name.deb | cut -d' ' -f1)"
    echo
  } >> Packages
done
rm -rf tree /etc/apt/sources.list.d/*
echo 'deb [trusted=yes] file:/srv/apt ./' > /etc/apt/sources.list
echo 'DPkg::Pre-Invoke {"cd /srv/apt; touch reached; while [ -e hold ]; do sleep 0.2; done";};' \\
  > /etc/apt/apt.conf.d/99hold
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
        rig.write(host, "/etc/apt/sources.list", "")  # the lab reaches no distribution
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


def packages(trial):
    rig, random = trial.rig, trial.random("packages")
    server, worker = (random.choice(rig.holders(role)) for role in ("control-plane", "worker"))
    rig.write(MASTER, "/srv/salt/os_nothing.sls", "Nothing:\n  test.nop: []\n")
    rig.output(MASTER, "salt-run", "fileserver.clear_file_list_cache")

    with trial.case("packages-killed") as row:
        arguments = {"apply": ["os_nothing"], "only": [server]}
        before = _publish(rig, server)
        with rig.start("update", arguments) as run:
            _await_apt(rig, run, server)
            expect(checks.cordoned(rig) == {server}, f"{server} is patched while in service.")
            row.happened = run.kill_by(0)
        rig.output(server, "rm", "/srv/apt/hold")
        checks.eventually("the holds", lambda: expect(_held(rig, server), "They are lifted."))
        rig.finish("update", arguments)
        after = _versions(rig, server)
        expect(after == [f"{it}+1" for it in before], f"{server} has {after}, after {before}.")
        expect(_held(rig, server), f"The packages on {server} are not held.")
        expect(not (old := _replaced_programs(rig, server)), f"{old} still run the old programs.")
        row.happened += f"; {server} runs the new packages, which are held"

    with trial.case("packages-power-cut") as row:
        _publish(rig, worker)
        with rig.start("update", {"apply": ["os_nothing"], "only": [worker]}) as run:
            _await_apt(rig, run, worker)
            run.kill_by(0)
        rig.power_off(worker)
        rig.heal()
        rig.output(worker, "rm", "/srv/apt/hold")
        expect(not _held(rig, worker), "The power went outside the time in which holds are lifted.")
        rig.finish("update", {"cancel": True})
        expect(_held(rig, worker), f"After the cancel, the packages on {worker} are not held.")
        expect(not checks.cordoned(rig), "A node is still cordoned.")
        row.happened = f"{worker} lost power while apt ran; the cancel held its packages again"


def _publish(rig, host):
    """Return the versions that are installed."""
    rig.output(host, "sh", "-ec", PUBLISH, "publish", *HELD)
    rig.output(host, "sh", "-c", "rm -f /srv/apt/reached; touch /srv/apt/hold")
    return _versions(rig, host)


def _await_apt(rig, run, host):
    run.reach_first("^upgrade ")
    reached = ("test", "-e", "/srv/apt/reached")
    checks.eventually("apt to start", lambda: expect(rig.succeeds(host, *reached), "It has not."))


def _versions(rig, host):
    return rig.output(host, "dpkg-query", "--show", "--showformat=${Version} ", *HELD).split()


def _held(rig, host):
    return {*HELD} <= {*rig.output(host, "apt-mark", "showhold").split()}


def _replaced_programs(rig, host):
    """The units whose main process runs a file that has since been replaced."""
    script = "readlink /proc/$(systemctl show --value --property=MainPID $0)/exe"
    units = ("containerd", "haproxy", "saltern-etcd-proxy")
    return [unit for unit in units if "(deleted)" in rig.output(host, "sh", "-c", script, unit)]


def _boots(rig, host):
    return rig.output(host, "cat", BOOTS).split()


SCENARIOS = [
    Scenario("patch", ["killed-after-reboot"], patch),
    Scenario("patch", ["packages-killed", "packages-power-cut"], packages),
]
