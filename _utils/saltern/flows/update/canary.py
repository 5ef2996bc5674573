"""Try a new minor version of Kubernetes on some API servers, which can still be taken back."""

from collections.abc import Collection

from saltern import components
from saltern.common import versions
from saltern.common.commands import orchestrate
from saltern.common.wording import listed
from saltern.observe.state import ObservedState

# The version skew policy lets none of these be newer than any API server.
_FOLLOWERS = frozenset(
    name for name, each in components.ALL.items() if each.version_lag and name != "apiserver"
)


def held_back(observed: ObservedState, scope: Collection[str]) -> frozenset[str]:
    """The components that stay as they are, if only some API servers get the new version."""
    is_canary = _older(observed, scope) and observed.record.versions("apiserver").keys() & {*scope}
    return _FOLLOWERS if is_canary else frozenset()


def warning(observed: ObservedState, scope: Collection[str]) -> str:
    return (
        f"{listed(map(components.label, _FOLLOWERS))} keep their version and their settings, "
        f"because the API server stays older on {listed(_older(observed, scope))}."
    )


def note(observed: ObservedState, scope: Collection[str]) -> str:
    old = min(_older(observed, scope).values(), key=versions.release)
    return (
        f"This finishes the upgrade. With kubernetes.version set back to {old}, it undoes it:\n"
        f"  {orchestrate('update')}"
    )


def _older(observed: ObservedState, scope: Collection[str]) -> dict[str, str]:
    """The API servers that would stay on an older minor version than the pillar's."""
    wanted = versions.minor(observed.pillar.settings["kubernetes"]["version"])
    return {
        node: version
        for node, version in observed.record.versions("apiserver").items()
        if node not in scope and versions.minor(version) < wanted
    }
