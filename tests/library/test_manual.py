"""The manual's links and examples."""

import json
import re
import shlex
from datetime import datetime, timezone
from pathlib import Path

import pytest
import salt.utils.args
import yaml

from saltern import config
from saltern.common import commands
from saltern.common.pki import Keyring
from saltern.flows import ALL as FLOWS
from saltern_cli import pillar_file
from tests.support.clusters import lab_pillar, merged
from tests.support.world import World

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def found(pattern):
    return [it for page in PAGES for it in re.findall(pattern, page.read_text(), re.DOTALL)]


def site_file(name):
    if name.endswith(".crt"):
        keyring = Keyring.create("site", datetime.now(timezone.utc), 1)
        return keyring.authorities["etcd"].certificate.encode()
    return f"{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {Path(name).name}}}}}".encode()


def test_the_readmes_pillar_is_valid(tmp_path):
    [example] = re.findall(r"```yaml\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    (tmp_path / "cluster.sls").write_text(example)
    cluster = pillar_file.read(tmp_path / "cluster.sls")
    assert cluster.name == "prod"
    assert config.warnings(cluster) == []


def test_every_pillar_example_is_valid():
    examples = found(r"```yaml\n(saltern:\n.*?)```")
    assert len(examples) > 3
    for example in examples:
        given = yaml.safe_load(example.replace("<its SHA-256>", "a" * 64))["saltern"]
        is_whole = {"nodes", "kubernetes", "etcd"} <= given.keys()
        cluster = config.load(given if is_whole else merged(lab_pillar(), given), site_file)
        assert config.obstacles(cluster) == []


RECIPES = {
    "GPU nodes": ("g1", 'default_runtime_name = "nvidia"'),
    "A private registry": ("w1", 'sandbox_image = "registry.example.com/kubernetes/pause'),
    "A proxy": ("w1", 'HTTPS_PROXY="http://proxy.example.com:3128"'),
    "Cilium": ("admin", "cilium.yaml"),
    "An external OIDC provider": ("m1", "https://login.example.com"),
}


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_plans_a_bootstrap_with_no_warning(tmp_path, title):
    page = (ROOT / "docs/recipes.md").read_text()
    example = re.search(rf"## {title}\n.*?```yaml\n(.*?)```", page, re.DOTALL)[1]
    pillar = merged(lab_pillar(), yaml.safe_load(example)["saltern"])
    plan = World(tmp_path, config.load(pillar, site_file)).flow("bootstrap").preview()
    node, expected = RECIPES[title]
    changes = (it for step in plan.steps for it in getattr(step, "changes", ()) if it.node == node)
    assert any(expected in file.text for it in changes for file in it.spec.files.values())
    assert plan.warnings == []


def test_every_flow_is_called_with_arguments_that_it_takes():
    calls = found(r"salt-run state\.orchestrate saltern\.orch\.(\w+)( pillar='[^']*')?")
    assert {flow for flow, _ in calls} == {it.stem for it in ROOT.glob("salt/saltern/orch/*.sls")}
    for flow, pillar in calls:
        given = json.loads(shlex.split(pillar)[0].removeprefix("pillar=")) if pillar else {}
        FLOWS[flow].read(given)


def test_every_runner_of_a_flow_is_called_with_arguments_that_it_takes():
    flows = {commands.RUNNERS.get(flow, flow): flow for flow in FLOWS}
    calls = found(rf"salt-run saltern\.({'|'.join(flows)})\b([^`#\n]*)")
    assert {runner for runner, _ in calls} == flows.keys()
    for runner, words in calls:
        targets, given = salt.utils.args.parse_input(
            shlex.split(words.removesuffix("--out=json")), condition=False
        )
        for salts_own in ("test", "pillarenv"):
            given.pop(salts_own, None)
        FLOWS[flows[runner]].read({**given, **({"target": targets} if targets else {})})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in {re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings}
