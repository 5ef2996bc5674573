"""Read a pillar file."""

from pathlib import Path

import salt.utils.yaml

from saltern import config
from saltern.model import Cluster


def read(path: str | Path) -> Cluster:
    return config.load(salt.utils.yaml.safe_load(Path(path).read_text("utf-8-sig"))["saltern"])
