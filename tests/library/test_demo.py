"""The demo's verdict on what it finds."""

from dataclasses import replace

import pytest

from saltern_lab.demo import Findings
from saltern_lab.writer import Report

NODES = dict.fromkeys(["m2", "m3", "s1", "w1", "w2"], True)
SOUND = Findings(Report(1200, 1, 0.4, 0, 0, ("503",)), [], ["m2", "m3", "s1"], NODES)


def test_a_failed_write_is_reported_but_is_no_lost_write():
    assert not list(SOUND.problems())
    assert "1,200 acknowledged, 0 of them lost; 1 failed" in next(SOUND.lines())


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"lost": [7]}, "number 7"),
        ({"voters": ["m1", "m2", "m3", "s1"]}, "voters"),
        ({"nodes": NODES | {"m1": True}}, "Nodes"),
        ({"nodes": {}}, "Nodes"),
        ({"nodes": NODES | {"s1": False}}, "Ready"),
    ],
)
def test_each_broken_promise_is_a_problem(fault, cause):
    (problem,) = replace(SOUND, **fault).problems()
    assert cause in problem
