"""The manual, against the code: its links, names, commands, examples and previews."""

import ast
import json
import re
import shlex
from datetime import datetime, timezone
from pathlib import Path

import pytest
import salt.utils.args
import yaml

from benchmarks.__main__ import BENCHMARKS
from saltern import config, removal, waits
from saltern.care.healing import Healing
from saltern.common import commands
from saltern.common.pki import Keyring
from saltern.config import schema
from saltern.flows import ALL as FLOWS
from saltern.reports.status import screen
from saltern_cli import main, pillar_file
from tests.faults import suite
from tests.support import charts
from tests.support.clusters import merged
from tests.support.kubeadm import KubeadmWorld
from tests.support.world import World

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FLOW_OF = {commands.RUNNERS.get(name, name): name for name in FLOWS}


def found(pattern, pages=PAGES):
    return [(page, it) for page in pages for it in re.findall(pattern, page.read_text(), re.DOTALL)]


def functions(path):
    """Each public one, with the names of its arguments."""
    nodes = (it for it in ast.parse(path.read_text()).body if isinstance(it, ast.FunctionDef))
    return {it.name.rstrip("_"): [a.arg for a in it.args.args] for it in nodes if it.name[0] != "_"}


RUNNERS = functions(ROOT / "_runners/saltern.py")
for runner, flow in FLOW_OF.items():
    RUNNERS[runner] = [*FLOWS[flow].arguments, "test", "pillarenv", "saltenv"]

# The changelog also names what is gone.
MANUAL = [page for page in PAGES if page.name != "CHANGELOG.md"]
SPANS = {
    span
    for page in MANUAL
    for span in re.findall(r"`([^`\n]+)`", re.sub(r"(?s)```.*?```", "", page.read_text()))
}
LINES = {
    line.strip().removeprefix("$ ")
    for _, block in found(r"```(?:sh|console)\n(.*?)```")
    for line in block.splitlines()
}
EXAMPLES = found(r"```yaml\n((?:#[^\n]*\n)?saltern:\n.*?)```")
[FIRST_PILLAR] = [text for page, text in EXAMPLES if page.stem == "getting-started"]


def invocations(program):
    """The words after `program`, wherever the manual runs it."""
    matches = (re.match(rf"(?:\S+/)?{program} ([^>]*)", text) for text in {*SPANS, *LINES})
    return [shlex.split(it[1], comments=True) for it in matches if it]


def parsed(words):
    words = [word for word in words if not word.startswith("--out")]
    return salt.utils.args.parse_input(words, condition=False)


def flow_arguments(words):
    targets, given = parsed(words)
    own = {key: value for key, value in given.items() if key not in ("test", "pillarenv")}
    return {**own, **({"target": targets if targets[1:] else targets[0]} if targets else {})}


def site_file(name):
    if name.endswith(".tgz"):
        return charts.archive("1.0.0")
    if name.endswith(".crt"):
        keyring = Keyring.create("site", datetime.now(timezone.utc), 1)
        return keyring.authorities["etcd"].certificate.encode()
    return f"{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {Path(name).name}}}}}".encode()


def with_example(text):
    pillar = merged(yaml.safe_load(FIRST_PILLAR), yaml.safe_load(text))
    return config.load(pillar["saltern"], site_file)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in {re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings}


def test_the_readme_links_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[2:])


def test_every_pillar_key_exists():
    keys = {*schema.READERS}
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    named = {it[1] for span in SPANS if (it := re.match(rf"((?:{sections})\.\w+)($|:)", span))}
    assert len(named) > 80
    assert named - keys == {"etcd.db", "containerd.io"}  # a file and a package


def test_every_runner_sls_and_function_exists():
    sls = {
        ".".join(path.relative_to(ROOT / "salt").with_suffix("").parts)
        for path in ROOT.glob("salt/**/*.sls")
    }
    modules = [*ROOT.glob("_modules/*.py"), *ROOT.glob("_states/*.py")]
    known = {
        *(*sls, "saltern.orch", *(f"saltern.{runner}" for runner in RUNNERS)),
        *(f"{module.__name__}.{name}" for module in (waits, removal) for name in module.__all__),
        *(f"{path.stem}.{name}" for path in modules for name in functions(path)),
    }
    prefixes = "|".join({"saltern", "orch", *(path.stem for path in modules)})
    named = {it for _, it in found(rf"(?<![\w/.-])(?:{prefixes})(?:\.\w+)+", MANUAL)}
    assert named <= known
    assert {f"saltern.{runner}" for runner in RUNNERS} <= named


def test_every_runner_is_called_with_arguments_that_it_takes():
    calls = [words for words in invocations("salt-run") if words[0].startswith("saltern.")]
    assert {words[0] for words in calls} == {f"saltern.{runner}" for runner in RUNNERS}
    for name, *words in calls:
        runner = name.removeprefix("saltern.")
        positional, given = parsed(words)
        assert given.keys() <= {*RUNNERS[runner][0 if runner in FLOW_OF else len(positional) :]}
        if runner in FLOW_OF:
            FLOWS[FLOW_OF[runner]].read(flow_arguments(words))


def test_every_orchestration_is_called_with_arguments_that_it_takes():
    calls = [words[1:] for words in invocations("salt-run") if words[0] == "state.orchestrate"]
    assert calls
    for name, *words in calls:
        pillar = next((it for it in words if it.startswith("pillar=")), "pillar={}")
        FLOWS[name.rpartition(".")[2]].read(json.loads(pillar.removeprefix("pillar=")))


def test_every_argument_in_the_text_exists():
    named = {it[1] for span in SPANS if (it := re.fullmatch(r"([a-z_]+)=\S+", span))}
    others = {"queue", "accept_ra", "care"}  # Salt's, the kernel's and the lab's
    assert named - others <= {name for taken in RUNNERS.values() for name in taken}


def test_the_reference_lists_each_flows_arguments():
    rows = found(r"\| `saltern\.orch\.(\w+)` \| \[`saltern\.(\w+)`[^|]*\|([^|]*)\|")
    listed = {
        flow: (FLOW_OF[runner], {*re.findall(r"\w+", own)}) for _, (flow, runner, own) in rows
    }
    assert listed == {name: (name, {*flow.arguments}) for name, flow in FLOWS.items()}


def test_the_reference_lists_the_states_arguments():
    page = [ROOT / "docs/modules.md"]
    taken = functions(ROOT / "_states/etcd_member.py")
    shared = {"name", "endpoints", "ca_bundle", "cert", "key", "timeout"}
    rows = found(r"\| `etcd_member\.(\w+)` \|([^|]*)\|", page)
    listed = {state: {*re.findall(r"\w+", own), *shared} for _, (state, own) in rows}
    assert listed == {state: {*own} for state, own in taken.items()}

    [(_, section)] = found(r"## wait_for(.*?)## etcd_member", page)
    cells = re.findall(r"(?m)^\| ((?:`\w+`(?:, )?)+) \|", section)
    assert {"name", *re.findall(r"\w+", str(cells))} == {
        *functions(ROOT / "_states/wait_for.py")["http"]
    }


def test_every_other_command_exists():
    calls = [words for words in invocations("saltern") if "..." not in words]
    assert len(calls) > 5
    for words in calls:
        assert main.command_line().parse_args(words).run
    targets = re.search(r"\.PHONY:(.*)", (ROOT / "Makefile").read_text())[1].split()
    tiers = ["test-library", "test-salt", "test-lab"]
    assert {words[0] for words in invocations("make")} <= {*targets, *tiers}


def test_every_fault_group_and_benchmark_is_described():
    assert {*BENCHMARKS, *(scenario.group for scenario in suite.SCENARIOS)} <= SPANS


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example[0].stem)
def test_saltern_check_accepts_every_pillar_example(tmp_path, capsys, example):
    text = example[1].replace("<its SHA-256>", "a" * 64)
    for name in re.findall(r"salt://(site/[\w.-]+)", text):
        (tmp_path / "site").mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(site_file(name))
    (tmp_path / "first.sls").write_text(FIRST_PILLAR)
    is_whole = {"nodes", "etcd"} <= yaml.safe_load(text)["saltern"].keys()
    (file := tmp_path / "cluster.sls").write_text(text if is_whole else f"include: [first]\n{text}")
    assert main.main(["check", str(file), f"--file-root={tmp_path}"]) == 0, capsys.readouterr().err


def test_the_first_pillar_has_no_warning(tmp_path):
    (tmp_path / "cluster.sls").write_text(FIRST_PILLAR)
    assert config.warnings(pillar_file.read(tmp_path / "cluster.sls")) == []


RECIPES = {
    "GPU nodes": ("g1", 'default_runtime_name = "nvidia"'),
    "A private registry": ("w1", 'sandbox_image = "registry.example.com/kubernetes/pause'),
    "A proxy": ("w1", 'HTTPS_PROXY="http://proxy.example.com:3128"'),
    "A load balancer": ("admin", '"kind": "IPAddressPool"'),
    "Ingress": ("admin", '"namespace": "ingress"'),
    "Storage": ("admin", '"defaultClassReplicaCount": 2'),
    "Cilium": ("admin", '"kubeProxyReplacement": true'),
    "An external OIDC provider": ("m1", "https://login.example.com"),
}


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_plans_a_bootstrap_with_no_warning(tmp_path, title):
    [(_, example)] = found(rf"## {title}\n.*?```yaml\n(.*?)```")
    plan = World(tmp_path, with_example(example)).flow("bootstrap").preview()
    node, expected = RECIPES[title]
    changes = (it for step in plan.steps for it in getattr(step, "changes", ()) if it.node == node)
    assert any(expected in file.text for it in changes for file in it.spec.files.values())
    assert plan.warnings == []


# The hosts that are off where the manual runs a command with this in it.
OFF = {
    "saltern.remove m1 ": ["m1"],
    "saltern.status": ["m1"],
    "powered_off=m1,m2": ["m1", "m2"],
    "saltern.heal": ["w2"],
}
# A pillar example just above the command is in force.
PREVIEWS = found(r"(?:```yaml\n(saltern:\n[^`]*)```\s*)?```console\n\$ ([^\n]*)\n(.*?)```")


@pytest.fixture(scope="module")
def first_cluster(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("first"), with_example(FIRST_PILLAR))
    world.run("bootstrap")
    world.export_key()
    return world.capture()


@pytest.mark.parametrize("preview", PREVIEWS, ids=lambda it: f"{it[0].stem}: {it[1][1]}")
def test_the_output_that_is_shown_is_real(tmp_path, first_cluster, capsys, monkeypatch, preview):
    _, (example, command, shown) = preview
    program, name, *words = shlex.split(command)
    if program == "saltern":
        monkeypatch.chdir(tmp_path)
        Path("cluster.sls").write_text(FIRST_PILLAR)
        main.main([name, *words])
        output = "".join(capsys.readouterr())
    else:
        runner = name.removeprefix("saltern.")
        if runner == "adopt":
            world = KubeadmWorld.new(tmp_path).described(name="prod")
        elif runner == "bootstrap" and not example:
            world = World(tmp_path, with_example(FIRST_PILLAR))
        else:
            world = World.restored(tmp_path, first_cluster)
            world.use(with_example(example or FIRST_PILLAR))
        world.fleet.power_off(*(host for key in OFF if key in command for host in OFF[key]))
        output = as_a_runner(lambda: run(world, runner, words))
    real = iter(output.splitlines())
    for line in shown.splitlines():
        assert line.strip() in ("", "...") or line in real, output


def run(world, runner, words):
    if runner == "status":
        return screen.render(world.status())
    assert "test=True" in words
    if runner == "heal":
        return Healing(world.pillar, world.master, flow=None).run(test=True).text
    return world.flow(FLOW_OF[runner], **flow_arguments(words)).show().result.text


def as_a_runner(call):
    token = commands.ROUTE.set(commands.Route(None, "base", True))
    try:
        return call()
    finally:
        commands.ROUTE.reset(token)
