import pytest

from saltern import components
from saltern.common import versions


@pytest.mark.parametrize(
    ("component", "running", "wanted", "expected"),
    [
        ("kubernetes", [], "1.34.3", None),
        ("kubernetes", ["v1.33.4"], "1.34.3", None),
        ("kubernetes", ["1.33.4"], "1.33.1", None),
        ("kubernetes", ["1.33.4", "1.34.3"], "1.33.4", None),
        ("kubernetes", ["1.34.3"], "1.33.4", "minor downgrade"),
        ("kubernetes", ["1.31.0", "1.32.0"], "1.34.3", "1.32.x, then 1.33.x, then 1.34.3"),
        ("etcd", ["3.4.23"], "3.5.16", None),
        ("etcd", ["3.5.32", "3.6.1"], "3.6.1", None),
        ("etcd", ["3.5.32", "3.5.16"], "3.6.1", "every member on 3.5.32"),
        ("etcd", ["3.4.23"], "3.6.1", "3.5.32 or a later 3.5.x, then 3.6.1"),
    ],
)
def test_upgrades(component, running, wanted, expected):
    found = versions.upgrade_problems(component, running, wanted)
    assert [expected in problem for problem in found] == ([True] if expected else [])


@pytest.mark.parametrize(
    ("component", "version", "expected"),
    [
        ("kubelet", "1.33.9", None),
        ("kubelet", "1.31.0", None),
        ("kubelet", "1.34.0", "newer than the API server on m1"),
        ("kube_proxy", "1.30.0", "Update n to 1.31 first"),
        ("scheduler", "1.32.0", "Update n to 1.33 first"),
        ("apiserver", "1.32.0", "behind the API server on m2"),
    ],
)
def test_skew(component, version, expected):
    running = {"apiserver": {"m1": "1.33.4", "m2": "1.34.3"}}
    running.setdefault(component, {})["n"] = version
    found = versions.skew_problems(
        running, {name: each.version_lag for name, each in components.ALL.items()}
    )
    assert [expected in problem for problem in found] == ([True] if expected else [])
