"""Wait for a URL, a TCP port or a systemd unit.

Each function returns a sentence for the operator, or raises `InvalidInput` (at once), `TimedOut`
or `CrashLoop`. With `dry_run` it checks its arguments and says what it would wait for.
"""

from collections.abc import Mapping, Sequence

from saltern.node.waits.addresses import Address, ConnectTo
from saltern.node.waits.arguments import Arguments, flag
from saltern.node.waits.attempts import Dialer
from saltern.node.waits.expectations import Expectation, parse_json, parse_match, parse_statuses
from saltern.node.waits.polling import Schedule, poll
from saltern.node.waits.redaction import redact_url
from saltern.node.waits.tls import Tls
from saltern.node.waits.units import CrashLoop, Unit
from saltern.node.waits.web import HttpProbe, Url, parse_headers

__all__ = ["CrashLoop", "http", "port", "redact_url", "service"]

TIMEOUT = 60
INTERVAL = 0.2
SERVICE_INTERVAL = 0.25
# About three seconds: a unit that crashes as it starts is "active" for a moment each time.
SERVICE_SUCCESSES = 13


def http(
    url: str,
    *,
    status: int | Sequence[int] = 200,
    match: str | None = None,
    json: Mapping[str, object] | None = None,
    header_dict: Mapping[str, str] | None = None,
    ca_bundle: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    verify_ssl: bool = True,
    connect_to: str | None = None,
    follow_redirects: bool = False,
    unit: str | None = None,
    timeout: float = TIMEOUT,
    interval: float = INTERVAL,
    successes: int = 1,
    dry_run: bool = False,
) -> str:
    """Wait until a GET of `url` gets the expected answer."""
    with Arguments() as arguments:
        target = arguments.required("name", url, Url.parse)
        expectation = Expectation(
            arguments.required("status", status, parse_statuses),
            arguments.optional("match", match, parse_match),
            arguments.optional("json", json, parse_json),
        )
        headers = arguments.optional("header_dict", header_dict, parse_headers)
        tls = Tls.parse(arguments, ca_bundle, cert, key, verify_ssl)
        route = arguments.optional("connect_to", connect_to, ConnectTo.parse)
        follow = arguments.required("follow_redirects", follow_redirects, flag)
        watched = arguments.optional("unit", unit, Unit.parse)
        schedule = Schedule.parse(arguments, timeout, interval, successes)

    probe = HttpProbe(target, expectation, headers or {}, tls, route, follow)
    if dry_run:
        # An earlier state of the same run may be what creates the files.
        missing = [f"For now, {problem}." for problem in tls.missing_files()]
        return " ".join([schedule.intention(str(probe)), *missing])
    probe.load_certificates()
    dialer = Dialer()
    return poll(str(probe), lambda deadline: dialer.ask(deadline, probe), schedule, watched)


def port(
    address: str,
    *,
    unit: str | None = None,
    timeout: float = TIMEOUT,
    interval: float = INTERVAL,
    successes: int = 1,
    dry_run: bool = False,
) -> str:
    """Wait until `host:port` accepts a TCP connection."""
    with Arguments() as arguments:
        target = arguments.required("name", address, Address.parse)
        watched = arguments.optional("unit", unit, Unit.parse)
        schedule = Schedule.parse(arguments, timeout, interval, successes)

    if dry_run:
        return schedule.intention(str(target))
    dialer = Dialer()
    return poll(str(target), lambda deadline: dialer.knock(deadline, target), schedule, watched)


def service(
    name: str,
    *,
    timeout: float = TIMEOUT,
    interval: float = SERVICE_INTERVAL,
    successes: int = SERVICE_SUCCESSES,
    dry_run: bool = False,
) -> str:
    """Wait until one run of a systemd unit is active for `successes` checks in a row."""
    with Arguments() as arguments:
        unit = arguments.required("name", name, Unit.parse)
        schedule = Schedule.parse(arguments, timeout, interval, successes)

    if dry_run:
        return schedule.intention(unit.name)
    return poll(unit.name, unit.check_active, schedule, unit, stop_on_crash_loop=False)
