"""What `sys.doc` shows, and the states in the manual's examples."""

import ast
import inspect
import re
from pathlib import Path

import pytest
import salt.loader
import salt.state
import yaml

from saltern import flows
from saltern.common import commands

CHECKOUT = Path(__file__).parents[2]

PUBLIC = [
    pytest.param(path, node, id=f"{path.parent.name}/{path.stem}.{node.name}")
    for kind in ("_modules", "_runners", "_states")
    for path in sorted((CHECKOUT / kind).glob("*.py"))
    for node in ast.parse(path.read_text()).body
    if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
]
FOR_SITES = ("etcd_member", "saltern", "saltern_flow", "wait_for")
FLOWS_OWN = "".join(
    path.read_text() for path in (*CHECKOUT.glob("salt/**/*.*"), *CHECKOUT.glob("_utils/**/*.py"))
)
# By Salt itself, or by a name that is put together.
CALLED_INDIRECTLY = (
    "saltern_unit.mod_watch",
    "saltern_gate.controller_manager",
    "saltern_gate.scheduler",
    "saltern_snapshot.prepare",
    "saltern_snapshot.piece",
    "saltern_kubeadm.host",
    "saltern_kubeadm.keys",
    "saltern_kubeadm.cluster",
)
FLOW_RUNNERS = {commands.RUNNERS.get(name, name): flow for name, flow in flows.ALL.items()}
STATE_MODULES = {path.stem for path in CHECKOUT.glob("_states/*.py")}


@pytest.mark.parametrize(("path", "function"), PUBLIC)
def test_a_public_function_shows_how_it_is_called(path, function):
    """What only flows call has its example where they do: in an SLS, or in the library."""
    name = f"{path.stem}.{function.name.rstrip('_')}"
    _, _, example = ast.get_docstring(function).partition(".. code-block::")
    if path.stem not in FOR_SITES:
        example = FLOWS_OWN
    assert name in example or name in CALLED_INDIRECTLY


@pytest.mark.parametrize("kind", ["_modules", "_runners", "_states"])
def test_salts_help_explains_every_argument(loaders, kind):
    function = {"_modules": "doc", "_states": "state_doc", "_runners": "runner_doc"}[kind]
    shown = loaders.modules[f"sys.{function}"](*FOR_SITES)
    public = [it.values for it in PUBLIC if it.values[0].parent.name == kind]
    for path, function in (it for it in public if it[0].stem in FOR_SITES):
        name = f"{path.stem}.{function.name.rstrip('_')}"
        taken = {argument.arg for argument in function.args.args}
        if path.stem == "saltern" and (flow := FLOW_RUNNERS.get(function.name)):
            taken = {*flow.arguments, "test", "pillarenv", "saltenv"}
        explained = re.findall(r"``(\w+)[=`]", shown[name])
        assert taken <= {*explained}, name


def test_the_manuals_states_exist_and_take_those_arguments(loaders):
    states = salt.loader.states(loaders.opts, loaders.modules, loaders.utils, loaders.serializers)
    pages = "".join(it.read_text() for it in (CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")))
    blocks = re.findall(r"```(?:yaml|sls)\n(.*?)```", pages, re.DOTALL)
    calls = [
        (name, {key for argument in arguments for key in argument})
        for block in blocks
        for body in yaml.safe_load(block).values()
        if isinstance(body, dict)
        for name, arguments in body.items()
        if name.partition(".")[0] in STATE_MODULES
    ]
    assert calls
    for name, given in calls:
        function = states[name].func
        own = {"name", *(given - salt.state.STATE_INTERNAL_KEYWORDS)}
        inspect.signature(function).bind(**dict.fromkeys(own))
