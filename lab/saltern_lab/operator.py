"""Drive the lab's cluster with the commands that an operator would type."""

import codecs
import json
import os
import re
import select
import signal
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError, TimedOut
from saltern_lab.lab import Lab
from saltern_lab.layout import MASTER
from saltern_lab.programs import tail

FLOW_TIMEOUT = 900
COMMAND_TIMEOUT = 120

_STEP = r"\[ *\d+/\d+\] [^\n]*? \.\.\. "
_STEP_OR_LINE = re.compile(rf"{_STEP}|[^\n]*\n")
# Salt 3008 logs these about its own objects, and an operator can do nothing about them.
_SALT_NOISE = re.compile(r"(\[WARNING *\] )?unclosed ")

Echo = Callable[[str], object]


@dataclass(frozen=True)
class FlowResult:
    returncode: int
    output: str


class RunningFlow:
    """A flow in progress. Its output is read, and passed to `echo`, while a method waits.

    As a context manager it kills a flow that is still running at the end of the block.
    """

    def __init__(self, process: "subprocess.Popen[bytes]", echo: Echo | None = None) -> None:
        """`process` leads a session of its own, and writes everything to its `stdout` pipe."""
        assert process.stdout
        self.output = ""
        self.steps: list[str] = []
        self._process = process
        self._pipe = process.stdout
        self._echo = echo
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""

    def __enter__(self) -> "RunningFlow":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def wait_for_step(self, pattern: str, timeout: float = FLOW_TIMEOUT) -> str:
        """Return the line of the first step that matches `pattern`, once that step has started."""
        deadline = Deadline(timeout)
        while not (found := [step for step in self.steps if re.search(pattern, step)]):
            if not self._read(deadline):
                raise SalternError(f"The flow ended with no step like {pattern!r}:\n{self.output}")
        return found[0]

    def wait_for_nth_step(self, number: int, timeout: float = FLOW_TIMEOUT) -> str:
        """Return the line of `steps[number - 1]`, once that step has started."""
        deadline = Deadline(timeout)
        while len(self.steps) < number:
            if not self._read(deadline):
                raise SalternError(f"The flow ended before step {number}:\n{self.output}")
        return self.steps[number - 1]

    def wait(self, timeout: float = FLOW_TIMEOUT) -> FlowResult:
        deadline = Deadline(timeout)
        while self._read(deadline):
            pass
        return FlowResult(self._process.wait(COMMAND_TIMEOUT), self.output)

    def kill(self) -> FlowResult:
        """SIGKILL `salt-run`. Jobs that it has sent to minions run on."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        return self.wait(COMMAND_TIMEOUT)

    def _read(self, deadline: Deadline) -> bool:
        """Take in what the flow writes next. False at the end of its output."""
        if self._pipe.closed:
            return False
        if not deadline.remaining or not select.select([self._pipe], [], [], deadline.remaining)[0]:
            raise TimedOut(
                f"Waited {deadline.seconds:g} s for the flow. Its output ends:\n{tail(self.output)}"
            )
        data = os.read(self._pipe.fileno(), 2**16)
        self._unfinished += self._decoder.decode(data, final=not data)
        while piece := _STEP_OR_LINE.match(self._unfinished):
            self._unfinished = self._unfinished[piece.end() :]
            self._take(piece[0])
        if not data:
            self._take(self._unfinished)
            self._pipe.close()
        return bool(data)

    def _take(self, piece: str) -> None:
        if _SALT_NOISE.match(piece):
            return
        if re.fullmatch(_STEP, piece):
            self.steps.append(piece.removesuffix(" ... "))
        self.output += piece
        if self._echo:
            self._echo(piece)


class Operator:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.kubectl_host = MASTER

    def start_flow(
        self,
        flow: str,
        pillar: Mapping[str, object] | None = None,
        *,
        test: bool = False,
        echo: Echo | None = None,
    ) -> RunningFlow:
        """`flow` is one of Saltern's, or the dotted name of another orchestration."""
        argv = ["salt-run", "state.orchestrate", flow if "." in flow else f"saltern.orch.{flow}"]
        if pillar:
            argv.append(f"pillar={json.dumps(pillar)}")
        if test:
            argv.append("test=True")
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        return RunningFlow(self.lab.popen(MASTER, argv, **streams, start_new_session=True), echo)

    def flow(
        self,
        flow: str,
        pillar: Mapping[str, object] | None = None,
        *,
        test: bool = False,
        echo: Echo | None = None,
        timeout: float = FLOW_TIMEOUT,
    ) -> FlowResult:
        """Run a flow to its end, whatever its exit code."""
        with self.start_flow(flow, pillar, test=test, echo=echo) as running:
            return running.wait(timeout)

    def kubectl(self, *arguments: str, input: str | None = None) -> str:
        """What `kubectl` prints on `kubectl_host`. A failure is raised."""
        return self._output(self.kubectl_host, ["kubectl", *arguments], input)

    def etcdctl(self, host: str, *arguments: str) -> str:
        """What `etcdctl` prints on an etcd node. A failure is raised."""
        return self._output(host, ["etcdctl", *arguments])

    def members(self, host: str) -> list[dict[str, Any]]:
        """etcd's members, learners too, as `host` sees them."""
        return list(json.loads(self.etcdctl(host, "member", "list", "--write-out=json"))["members"])

    def voters(self, host: str) -> list[str]:
        """The voters' names, sorted. One that has never started has an empty name."""
        return sorted(
            member.get("name", "") for member in self.members(host) if not member.get("isLearner")
        )

    def nodes(self) -> dict[str, bool]:
        """Every Node's name, and whether it is Ready."""
        return {
            node["metadata"]["name"]: any(
                (condition["type"], condition["status"]) == ("Ready", "True")
                for condition in node["status"].get("conditions", [])
            )
            for node in json.loads(self.kubectl("get", "nodes", "--output=json"))["items"]
        }

    def _output(self, host: str, argv: list[str], input: str | None = None) -> str:
        command = f"`{' '.join(argv)}` on {host}"
        try:
            done = self.lab.run(host, argv, input, COMMAND_TIMEOUT)
        except subprocess.TimeoutExpired as error:
            raise TimedOut(f"{command} took more than {COMMAND_TIMEOUT} s.") from error
        if done.returncode:
            complaint = tail(done.stdout + done.stderr)
            raise SalternError(f"{command} exited with {done.returncode}:\n{complaint}")
        return done.stdout
