"""Run flows in the lab while breaking things, and print what happened."""

import argparse
import sys
import tempfile
from pathlib import Path

from saltern.common.deadline import Deadline
from saltern.common.errors import InvalidInput
from saltern_lab import Lab
from tests.faults import suite
from tests.faults.trial import table


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a group, or GROUP/CASE")
    parser.add_argument("--seed", type=int, default=0, help="picks delays, hosts and faults")
    parser.add_argument("--list", action="store_true", help="name the cases and run nothing")
    parser.add_argument("--keep", action="store_true", help="leave the lab up")
    options = parser.parse_args()
    try:
        selection = suite.select(options.names)
    except InvalidInput as error:
        parser.error(str(error))
    if options.list:
        print("\n".join(f"{it.group}/{case}" for it, cases in selection for case in cases))
        return 0

    lab, logs = Lab(), Path(tempfile.mkdtemp(prefix="saltern-faults-"))
    borrowed, clock, rows = lab.is_up, Deadline(0), []
    if not borrowed:
        lab.up()
    print(f"Seed {options.seed}. Logs: {logs}", flush=True)
    try:
        for ended in suite.play(lab, selection, logs, options.seed):
            rows += ended
            (logs / "table.md").write_text(f"{table(rows)}\n")
            print(f"{_score(rows)} after {clock.elapsed:.0f} s.", flush=True)
    finally:
        print(f"\n{table(rows)}\n\n{_score(rows)}. Seed {options.seed}. Logs: {logs}", flush=True)
        if not borrowed and not options.keep:
            lab.down()
    return 1 if any(row.failed for row in rows) else 0


def _score(rows):
    skipped = sum(row.skipped for row in rows)
    score = f"{sum(row.passed for row in rows)} of {len(rows) - skipped} cases passed"
    return f"{score}, {skipped} skipped" if skipped else score


if __name__ == "__main__":
    sys.exit(main())
