"""Call a URL on a new connection five times a second, until standard input closes.

Prints a line for each call: `ok`, or what went wrong.
"""

import select
import sys

import requests

from saltern.common.deadline import Deadline


def call(url):
    with requests.Session() as session:
        session.trust_env = False
        try:
            session.get(url, timeout=5).raise_for_status()
        except requests.RequestException as error:
            return repr(error)
    return "ok"


def main(url):
    deadline = Deadline(1800)
    while not select.select([sys.stdin], [], [], 0.2)[0]:
        if not deadline.remaining:
            sys.exit("It reached its time limit before it was stopped.")
        print(call(url), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
