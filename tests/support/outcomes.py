"""What tests ask of a world after a flow."""


class Killed(BaseException):
    """No handler in a flow may swallow it."""


def kill():
    raise Killed


def played(world, *actions):
    return [node for node, action in world.fleet.log if action in actions]


def holding(world, text):
    return [name for name, host in world.fleet.hosts.items() if text in host.everything()]


def assert_settled(world):
    assert world.fleet.outages == []
    assert not any(node["unschedulable"] for node in world.fleet.nodes.values())
    assert world.state.unfinished == {}
    for flow in ("update", "bootstrap"):
        assert not (plan := world.flow(flow).preview()).steps, plan.render()
