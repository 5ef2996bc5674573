"""Turn the `saltern:` pillar into a Cluster, or say everything that is wrong with it."""

from saltern.common import versions
from saltern.common.model import Cluster
from saltern.config import limits, nodes, numbers, pools, ranges, rules, schema, sources, values
from saltern.config.advice import fixed_changes, obstacles, warnings
from saltern.config.protections import has_own_encryption, token_issuers, unsafe_changes
from saltern.config.schema import defaults, over_defaults

__all__ = [
    "defaults",
    "fixed_changes",
    "has_own_encryption",
    "load",
    "obstacles",
    "over_defaults",
    "token_issuers",
    "unsafe_changes",
    "warnings",
]


def load(raw: object, fetch: sources.Fetch | None = None) -> Cluster:
    """Validate the value of the `saltern:` key. InvalidInput carries every problem found.

    `fetch` reads the files that it names by `salt://` URLs.
    """
    limits.check_size(raw)
    given = values.mapping("saltern", raw)
    problems = values.Problems()
    flat = ranges.with_prefixes(schema.read(given, problems), problems)
    members = nodes.read(given.get("nodes"), problems)
    if "pools" in flat:
        members = {
            name: pools.joined(node, flat["pools"], problems) for name, node in members.items()
        }
    problems += rules.problems(flat, members) + versions.problems(schema.nested(flat))
    problems.raise_any()
    resolver = sources.Resolver(fetch)
    settings = schema.nested(resolver.resolved(flat))
    name, for_new_hosts = settings.pop("name"), settings.pop("user_data")
    options = {section: settings.pop(section) for section in schema.OPTIONS}
    return Cluster(
        name,
        members,
        settings,
        options,
        for_new_hosts,
        obstacles=(*resolver.obstacles, *numbers.obstacles(given)),
        warnings=(*resolver.warnings, *numbers.warnings(given)),
    )
