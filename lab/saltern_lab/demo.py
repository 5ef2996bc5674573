"""The demo: two flows, judged from outside by a client, `etcdctl` and `kubectl`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from saltern.common.commands import orchestrate
from saltern.common.errors import SalternError
from saltern_lab.lab import Lab
from saltern_lab.layout import DEBIAN
from saltern_lab.operator import Echo, Operator
from saltern_lab.writer import Report, Writer

TARGET, REPLACEMENT = "m1", "s1"
VOTERS = ["m2", "m3", "s1"]
NODES = ["m2", "m3", "s1", "w1", "w2"]
COMMANDS_TO_TRY = (
    "exec admin -- kubectl get nodes",
    "exec s1 -- etcdctl member list --write-out=table",
    f"exec admin -- {orchestrate('removal', target='w1')} test=True",
    "down",
)
ERRORS_SHOWN = 3


@dataclass(frozen=True)
class Findings:
    client: Report
    lost: list[int]
    voters: list[str]
    nodes: Mapping[str, bool]

    def lines(self) -> Iterator[str]:
        client = self.client
        nodes = (name if ready else f"{name} (not Ready)" for name, ready in self.nodes.items())
        yield (
            f"writes       {client.acknowledged:,} acknowledged, {len(self.lost):,} of them lost; "
            f"{client.failed:,} failed"
        )
        yield f"longest gap  {client.longest_gap:.2f} s between acknowledged writes"
        yield from (f"error        {error}" for error in client.errors[:ERRORS_SHOWN])
        yield f"etcd voters  {', '.join(self.voters)}"
        yield f"Nodes        {', '.join(nodes)}"

    def problems(self) -> Iterator[str]:
        if self.lost:
            yield f"Acknowledged writes are missing, starting with number {self.lost[0]}."
        if self.voters != VOTERS:
            yield f"The voters should be {', '.join(VOTERS)}."
        if sorted(self.nodes) != NODES:
            yield f"The Nodes should be {', '.join(NODES)}."
        if not all(self.nodes.values()):
            yield "Every Node should be Ready."


def run(
    lab: Lab,
    saltern: str,
    say: Echo,
    *,
    debian: int = DEBIAN,
    ipv6: bool = False,
    dual_stack: bool = False,
) -> None:
    """`saltern` is how the reader runs that command. The lab stays up, whatever the flows do."""
    if lab.is_up:
        raise SalternError(
            f"A lab is already up, and the demo needs new hosts. Remove it first:\n"
            f"  {saltern} lab down"
        )
    say("== Boot the lab\n\n")
    lab.up(
        report=lambda step: say(f"{step}\n"),
        care=True,
        debian=debian,
        ipv6=ipv6,
        dual_stack=dual_stack,
    )
    try:
        findings = _bootstrap_and_replace(Operator(lab), say)
        say(f"\n== What the client saw, and what is there now\n\n{_indented(findings.lines())}\n")
        if problems := list(findings.problems()):
            raise SalternError("\n".join(problems))
    except SalternError as error:
        raise SalternError(
            f"The demo failed. {error}\n"
            f"The lab is still up, for a look. To remove it:\n  {saltern} lab down"
        ) from error
    say(f"{REPLACEMENT} has replaced {TARGET}, every Node is Ready and no write was lost. Try:\n\n")
    say(_indented(f"{saltern} lab {command}" for command in COMMANDS_TO_TRY))


def _bootstrap_and_replace(operator: Operator, say: Echo) -> Findings:
    say("\n== Bootstrap the cluster\n\n")
    _flow(operator, say, "bootstrap")
    say(f"\n== Replace {TARGET} with {REPLACEMENT}, while a client keeps writing\n\n")
    with Writer.in_lab(operator.lab) as writer:
        _flow(operator, say, "removal", target=TARGET, replacement=REPLACEMENT)
        return Findings(
            writer.stop(), writer.lost(), operator.voters(REPLACEMENT), operator.nodes()
        )


def _flow(operator: Operator, say: Echo, flow: str, **arguments: str) -> None:
    say(f"admin# {orchestrate(flow, **arguments)}\n")
    if status := operator.flow(flow, arguments, echo=say).returncode:
        raise SalternError(f"saltern.orch.{flow} exited with {status}.")


def _indented(lines: Iterator[str]) -> str:
    return "".join(f"  {line}\n" for line in lines)
