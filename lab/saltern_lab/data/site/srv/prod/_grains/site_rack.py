"""A grain of the site's own."""


def rack() -> dict[str, str]:
    return {"site_rack": "r1"}
