"""Plan the removal of a node. Pure: a situation and a request go in, steps or a refusal come out."""

from saltern.removal.situation import Member, Request, Reservation, Situation
from saltern.removal.steps import Plan, Step

__all__ = ["Member", "Plan", "Request", "Reservation", "Situation", "Step"]
