"""What a flow that claims to change nothing must leave as it was."""

from tests.faults.checks import UNITS

_PLACES = (
    *("/etc/saltern", "/etc/systemd/system", "/etc/haproxy", "/etc/containerd", "/etc/sysctl.d"),
    *("/opt/saltern", "/usr/local/bin", "/var/lib/saltern-node"),
)
_RECORD, _COPY = "/var/lib/saltern", "/etc/saltern/record"


def fingerprint(rig, record=True):
    """Each running host's files, and the IDs that change whenever one of its units starts.

    Without `record`, the record and the nodes' copies of it are left out.
    """
    places = " ".join([*_PLACES, _RECORD] if record else _PLACES)
    but = "" if record else f"! -path {_COPY}"
    script = (
        f"find {places} ! -type d {but} -printf '%p %m %s %T@\\n' 2>/dev/null | sort;"
        f"systemctl show --property=Id,InvocationID {' '.join(UNITS)}"
    )
    hosts = [host for host in rig.lab.hosts if host not in rig.down]
    return {host: rig.output(host, "sh", "-c", script).splitlines() for host in hosts}


def refusal(rig, flow, arguments=None):
    """The output of a flow that must be refused, cleanly and with nothing changed."""
    before = fingerprint(rig)
    result = rig.attempt(flow, arguments)
    assert result.returncode == 1, result.output
    assert "Nothing was changed." in result.output, result.output
    assert "Traceback" not in result.output
    assert fingerprint(rig) == before
    return result.output
