"""The changes that a caller can ask for, with their arguments checked."""

from saltern.common import arguments
from saltern.common.errors import InvalidInput
from saltern.common.model import is_member_name
from saltern.node.etcd import safety
from saltern.node.etcd.client import Connection, is_url
from saltern.node.etcd.membership import MembershipChange

TIMEOUT = 60


def present(
    connection: Connection, timeout: float, name: str, peer_url: str, learner: bool
) -> MembershipChange:
    if not is_member_name(arguments.text("name", name)):
        raise InvalidInput(f"name must hold no space and none of , = & ; %, unlike {name!r}")
    if not is_url(peer_url):
        raise InvalidInput(f"peer_url: {peer_url!r} is not a URL like https://HOST:PORT")
    wanted = name, peer_url, arguments.flag("learner", learner)
    goal = f"{name} to be a {'member' if learner else 'voter'}"
    return MembershipChange(
        connection, timeout, goal, lambda seen: safety.plan_present(seen, *wanted)
    )


def promoted(connection: Connection, timeout: float, name: str) -> MembershipChange:
    arguments.text("name", name)
    goal = f"{name} to be a voter"
    return MembershipChange(
        connection, timeout, goal, lambda seen: safety.plan_promotion(seen, name)
    )


def absent(
    connection: Connection, timeout: float, name: str, only_if_dead: bool
) -> MembershipChange:
    wanted = arguments.text("name", name), arguments.flag("only_if_dead", only_if_dead)
    goal = f"{name} to leave"
    return MembershipChange(
        connection, timeout, goal, lambda seen: safety.plan_absent(seen, *wanted)
    )


def leader(connection: Connection, timeout: float, name: str) -> MembershipChange:
    arguments.text("name", name)
    goal = f"{name} to lead"
    return MembershipChange(connection, timeout, goal, lambda seen: safety.plan_leader(seen, name))


def dispensable(
    connection: Connection, timeout: float, name: str, ignore: object = ()
) -> MembershipChange:
    arguments.text("name", name)
    away = arguments.texts("ignore", ignore)
    goal = f"etcd to be able to spare {name}"
    return MembershipChange(
        connection, timeout, goal, lambda seen: safety.plan_dispensable(seen, name, away)
    )
