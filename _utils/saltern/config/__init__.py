"""Turn the `saltern:` pillar into a Cluster, or say everything that is wrong with it."""

from saltern import versions
from saltern.config import limits, nodes, rules, schema, values
from saltern.config.advice import fixed_changes, obstacles, warnings
from saltern.config.schema import defaults, over_defaults
from saltern.model import Cluster

__all__ = ["defaults", "fixed_changes", "load", "obstacles", "over_defaults", "warnings"]


def load(raw: object) -> Cluster:
    """Validate the value of the `saltern:` key. InvalidInput carries every problem found."""
    limits.check_size(raw)
    given = values.mapping("saltern", raw)
    problems = values.Problems()
    flat = schema.read(given, problems)
    members = nodes.read(given.get("nodes"), problems)
    settings = schema.nested(flat)
    problems += rules.problems(flat, members) + versions.problems(settings)
    problems.raise_any()
    name, for_new_hosts = settings.pop("name"), settings.pop("user_data")
    options = {section: settings.pop(section) for section in schema.OPTIONS}
    return Cluster(name, members, settings, options, for_new_hosts)
