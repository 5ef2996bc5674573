"""The lab as an operator holds it: its pillar, its flows and its power switches."""

import re
import subprocess
from contextlib import contextmanager, suppress

import yaml

from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError, TimedOut
from saltern_lab.layout import MASTER, STATE
from saltern_lab.operator import Operator

PILLAR = "/srv/pillar/cluster.sls"
SPENT = STATE / "spent"
SHORT_TIMEOUTS = {"etcd": 15, "service": 45, "gate": 40, "step": 30, "drain": 45, "check": 60}
PATIENCE = 600
JOURNAL = ("journalctl", "--no-pager", "--output=short-iso-precise", "--lines=20000")

_PLAN_ROW = re.compile(r"^ {2,3}\d+  (\S.*?)(?: {3,}.*)?$((?:\n {7,}.*)*)", re.MULTILINE)
_PART = re.compile(r"^ +- (.*)", re.MULTILINE)


class Failed(SalternError):
    """A promise was not kept."""


def expect(condition, complaint):
    if not condition:
        raise Failed(complaint)


class Run:
    """A running flow, whose steps are numbered as they run: each part of a plan's row counts."""

    def __init__(self, flow):
        self.flow = flow

    def find(self, pattern):
        """The numbers of the planned steps whose titles match."""
        self.reach(1)
        rows = _PLAN_ROW.findall(self.flow.output)
        titles = [title for row, details in rows for title in _PART.findall(details) or [row]]
        return [number for number, it in enumerate(titles, start=1) if re.search(pattern, it)]

    def reach(self, number, timeout=PATIENCE):
        """Wait for the step to start, and return its title."""
        return _title(self.flow.wait_for_nth_step(number, timeout))

    def reach_first(self, pattern):
        numbers = self.find(pattern)
        expect(numbers, f"The plan has no step like {pattern!r}.")
        return self.reach(numbers[0])

    def kill_by(self, seconds, number=None):
        """SIGKILL the flow after `seconds`, or as step `number` starts. Say how it ended."""
        clock = Deadline(seconds)
        # Either wait raises when time is up, and the first also when the flow exits by itself.
        if number:
            with suppress(SalternError):
                self.reach(number, seconds)
        else:
            with suppress(TimedOut):
                self.flow.wait(seconds)
        code, step = self.flow.kill().returncode, _title(self.flow.steps[-1])
        if code < 0:
            return f"killed {clock.elapsed:.1f} s later, in `{step}`"
        return f"exit {code} at `{step}`" if code else "exit 0"


class Rig:
    def __init__(self, lab, logs):
        """Each flow's output is saved in the folder `logs`."""
        self.lab = lab
        self.operator = Operator(lab)
        self.logs = logs
        self.down = {}
        self._runs = 0

    @property
    def is_spent(self):
        return SPENT.exists()

    def spend(self):
        """Mark the lab as one to replace before its next use, by this process or another."""
        SPENT.touch()

    def replace_lab(self, **options):
        self.lab.down()
        self.down.clear()
        self.lab.up(**options)

    def has_cluster(self):
        return self.succeeds(MASTER, "test", "-e", "/etc/saltern")

    def pillar(self):
        return yaml.safe_load(self.lab.path(MASTER, PILLAR).read_text())["saltern"]

    def configure(self, **sections):
        """Set keys in the pillar: `configure(etcd={"client_port": 2479})`."""
        pillar = self.pillar()
        for name, values in sections.items():
            pillar[name] = {**pillar.get(name, {}), **values}
        self.write_pillar(pillar)

    def write_pillar(self, pillar):
        self.write(MASTER, PILLAR, yaml.safe_dump({"saltern": pillar}, sort_keys=False))

    def configure_node(self, host, **keys):
        self.configure(nodes={host: {**self.pillar()["nodes"][host], **keys}})

    def give_roles(self, host, roles):
        self.configure_node(host, roles=list(roles))

    def delete_from_pillar(self, host):
        pillar = self.pillar()
        del pillar["nodes"][host]
        self.write_pillar(pillar)

    def holders(self, *roles):
        nodes = self.pillar()["nodes"]
        return sorted(name for name, node in nodes.items() if {*roles} & {*node["roles"]})

    def spare(self):
        [name] = [name for name, node in self.pillar()["nodes"].items() if not node["roles"]]
        return name

    def write(self, host, path, text):
        file = self.lab.path(host, path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def output(self, host, *argv):
        done = self.lab.run(host, argv, timeout=120)
        expect(not done.returncode, f"{argv} on {host} failed: {done.stdout}{done.stderr}")
        return done.stdout.strip()

    def succeeds(self, host, *argv):
        return self.lab.run(host, argv, timeout=120).returncode == 0

    @contextmanager
    def start(self, flow, arguments=None, test=False):
        self._runs += 1
        with (self.logs / f"{self._runs:03}-{flow}.log").open("w", buffering=1) as log:
            log.write(f"{flow} {arguments or ''}\n")
            with self.operator.start_flow(flow, arguments, test=test, echo=log.write) as running:
                yield Run(running)

    def attempt(self, flow, arguments=None, test=False):
        with self.start(flow, arguments, test) as run:
            return run.flow.wait(PATIENCE)

    def finish(self, flow, arguments=None):
        """Run a flow that must succeed, and return its output."""
        result = self.attempt(flow, arguments)
        ending = result.output[-2500:]
        expect(not result.returncode, f"{flow} exited with {result.returncode}:\n{ending}")
        return result.output

    def refusal(self, flow, arguments, reason):
        """Run a flow that must be refused before its first step, with words matching `reason`."""
        with self.start(flow, arguments) as run:
            result = run.flow.wait(PATIENCE)
        refused = result.returncode and not run.flow.steps and re.search(reason, result.output)
        expect(refused, f"{flow} was not refused with {reason!r}:\n{result.output[-2500:]}")
        return f"refused, exit {result.returncode}"

    def save_journals(self, name):
        """The next case may replace the lab, and the evidence with it."""
        for host in self.lab.hosts.keys() - self.down.keys():
            try:
                journal = self.lab.run(host, JOURNAL, timeout=60).stdout
            except (SalternError, subprocess.TimeoutExpired) as error:
                journal = f"It could not be read: {error}\n"
            (self.logs / f"{name}-{host}.journal").write_text(journal)

    def power_off(self, host):
        self.lab.stop(host)
        self.down[host] = "off"

    def freeze(self, host):
        self.lab.freeze(host)
        self.down[host] = "frozen"

    def cut_off(self, host, *rules):
        """Drop the host's packets that match these nftables rules, in both directions."""
        drops = " ".join(f"{rule} drop;" for rule in rules)
        chains = (
            f"chain {hook} {{ type filter hook {hook} priority -300; {drops} }};"
            for hook in ("input", "output")
        )
        self.output(host, "nft", f"table inet partition {{ {' '.join(chains)} }}")
        self.down[host] = "cut off"

    def heal(self):
        for host, fault in list(self.down.items()):
            if fault == "frozen":
                self.lab.thaw(host)
            elif fault == "cut off" and self.lab.is_running(host):
                self.succeeds(host, "nft", "delete table inet partition")
            self.lab.start(host)
            del self.down[host]


def _title(line):
    return line.partition("] ")[2].rpartition(": ")[2]
