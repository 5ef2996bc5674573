"""Plan a node's removal. Pure: a situation and a request go in, steps or a refusal come out."""

from saltern.removal.placement import pick_etcd_members
from saltern.removal.planner import plan
from saltern.removal.situation import Member, Request, Reservation, Situation
from saltern.removal.steps import RemovalPlan, RemovalStep

__all__ = [
    "Member",
    "RemovalPlan",
    "RemovalStep",
    "Request",
    "Reservation",
    "Situation",
    "pick_etcd_members",
    "plan",
]
