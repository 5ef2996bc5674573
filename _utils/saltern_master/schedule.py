"""The site's own jobs in the master's scheduler."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import salt.utils.master
import salt.utils.yaml
import yaml

_SAME_WORK = ("saltern.snapshot", "saltern.renew")


def running(opts: Mapping[str, Any]) -> list[str]:
    """The site's running snapshot and renewal jobs. One of ours would be refused meanwhile."""
    jobs = salt.utils.master.get_running_jobs(opts)
    return [job["schedule"] for job in jobs if "schedule" in job and job["fun"] in _SAME_WORK]


def hidden(opts: Mapping[str, Any]) -> list[str]:
    """The jobs in the file `master` that do not run, because master.d has a `schedule` too."""
    try:
        own = salt.utils.yaml.safe_load(Path(opts["conf_file"]).read_bytes())["schedule"]
        return [str(name) for name in own if name not in opts["schedule"]]
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return []
