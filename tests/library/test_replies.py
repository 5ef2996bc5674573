"""The causes that a failed step reports."""

import pytest

from saltern.engine import replies
from saltern.observe.fleet import Reply
from saltern.plan.failure import StepFailed

STILL_RUNNING = (None, "Started in a separate process")
SKIPPED = (False, "One or more requisite failed: saltern.dex")


def cause(*states):
    value = {
        number: {"__id__": "it", "__run_num__": number, "changes": {}}
        | {"result": result, "comment": comment}
        for number, (result, comment) in enumerate(states)
    }
    with pytest.raises(StepFailed) as caught:
        replies.require_states({"m1": Reply(value)})
    return str(caught.value)


def test_only_the_state_that_failed_is_named():
    assert cause(STILL_RUNNING, (False, "no room"), SKIPPED) == "m1: it: no room"


def test_a_state_with_no_result_is_no_success():
    assert "Started in a separate process" in cause((True, "fine"), STILL_RUNNING)
