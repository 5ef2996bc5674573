"""The site's own manifests. It runs kubectl, normally on an admin node."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import states
from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.node.kube import site_addons
from saltern.node.kube.kubectl import Kubectl

__opts__: dict[str, Any]


@states.explained
def applied(
    name: str, manifests: Sequence[str], ignore_nodes: Sequence[str] = (), timeout: float = 300
) -> states.Result:
    """Apply these files in order, waiting for each. Then prune what an earlier call created.

    A cluster has one such list, which flows take from ``addons`` in the pillar.
    """
    if __opts__["test"]:
        return states.pending(name, "Would be applied. A flow's preview shows what differs.")
    applier = site_addons.Applier(Kubectl(), Deadline(timeout), ignore_nodes)
    try:
        applier.run([Path(path).read_text(encoding="utf-8") for path in manifests])
    except OSError as error:
        return states.failed(name, f"Cannot read the manifest {error.filename}: {error.strerror}.")
    except SalternError as error:
        return states.failed(name, str(error), applier.changes)
    done = states.succeeded(name, "The cluster matches the manifests.", applier.changes)
    return states.warning(done, applier.warnings)
