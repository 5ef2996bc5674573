"""Container image references."""

from saltern.common.model import Settings


def to_pull(settings: Settings, reference: str) -> str:
    """The reference to pull: with `registry` in place of its own host, when that is set."""
    registry = settings["registry"]
    if not registry or reference.startswith(f"{registry}/"):
        return reference
    host, slash, path = reference.partition("/")
    if not (slash and names_registry(host)):
        host, path = "docker.io", reference
    if host == "docker.io" and "/" not in path:
        path = f"library/{path}"
    return f"{registry}/{path}"


def names_registry(first_part: str) -> bool:
    """Whether container runtimes take the first part of an image reference for a host."""
    return "." in first_part or ":" in first_part or first_part == "localhost"
