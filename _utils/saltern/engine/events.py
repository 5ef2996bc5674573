"""What a flow puts on Salt's event bus, as `saltern/CLUSTER/JID/start`, `step` and `end`."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from saltern.engine.result import Result, StepResult
from saltern.observe.master import Master


def start(master: Master, planned: Result) -> None:
    _fire(master, planned, "start", planned.to_dict())


def step(master: Master, planned: Result, ended: StepResult) -> None:
    about = {"format": planned.format, "cluster": planned.cluster, "flow": planned.flow}
    _fire(master, planned, "step", {**about, **asdict(ended)})


def end(master: Master, result: Result) -> None:
    _fire(master, result, "end", result.to_dict())


def decided(master: Master, cluster: str, decision: Mapping[str, Any]) -> None:
    """What `saltern.heal` will do, or why it does nothing."""
    master.fire(f"saltern/{cluster}/{master.jid}/heal", {"cluster": cluster, **decision})


def failed(fire: Callable[[str, Mapping[str, Any]], None], jid: str, result: Result) -> None:
    """Announce a failed scheduled job, even if the pillar cannot say which cluster it was for."""
    fire(f"saltern/{result.cluster or 'unknown'}/{jid}/failed", result.to_dict())


def _fire(master: Master, result: Result, kind: str, data: dict[str, object]) -> None:
    master.fire(f"saltern/{result.cluster}/{master.jid}/{kind}", data)
