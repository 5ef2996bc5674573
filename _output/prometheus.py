"""Print the result of ``saltern.status`` in Prometheus' text format."""

from collections.abc import Mapping

import saltern_library

saltern_library.use_beside(__file__, master=True)

from saltern.reports.status import metrics


def output(data: object, **_options: object) -> str:
    if not (isinstance(data, Mapping) and "problems" in data):
        return "Only saltern.status has a result for --out=prometheus."
    return metrics.render(data)
