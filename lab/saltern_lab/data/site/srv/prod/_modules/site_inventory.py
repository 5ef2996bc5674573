"""A module of the site's own."""


def owner() -> str:
    return "platform"
