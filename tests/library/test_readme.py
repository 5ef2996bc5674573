import re
from pathlib import Path

import pytest

from saltern import config
from saltern_cli import pillar_file

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_readmes_pillar_is_valid(tmp_path):
    [example] = re.findall(r"```yaml\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    (tmp_path / "cluster.sls").write_text(example)
    cluster = pillar_file.read(tmp_path / "cluster.sls")
    assert cluster.name == "prod"
    assert config.warnings(cluster) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
