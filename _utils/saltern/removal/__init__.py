"""Plan a node's removal. Pure: a situation and a request go in, steps or a refusal come out."""

from saltern.removal.placement import pick_etcd_members
from saltern.removal.planner import plan
from saltern.removal.situation import Member, Request, Reservation, Situation
from saltern.removal.steps import Plan, Step

__all__ = [
    "Member",
    "Plan",
    "Request",
    "Reservation",
    "Situation",
    "Step",
    "pick_etcd_members",
    "plan",
]
