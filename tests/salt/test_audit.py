"""An audit policy, on a real API server."""

import json

import requests

from tests.support import apiserver
from tests.support.world import bootstrapped


def test_a_catch_all_rule_logs_everything_but_haproxys_probes(tmp_path):
    world = bootstrapped(tmp_path, api={"audit_policy": {"rules": [{"level": "Metadata"}]}})
    text = world.fleet.hosts["m1"].text("apiserver", "/etc/saltern/apiserver/audit-policy.yaml")
    (policy := tmp_path / "policy.yaml").write_text(text)
    api, log = apiserver.ApiServer(tmp_path), tmp_path / "audit.log"
    try:
        api.start(f"--audit-policy-file={policy}", f"--audit-log-path={log}", controllers=False)
        with requests.Session() as session:
            session.trust_env = False
            for path in ("/readyz", "/version"):
                assert session.get(f"https://127.0.0.1:{api.port}{path}", verify=api.ca).ok
        apiserver.eventually("the last request", lambda: "system:anonymous" in log.read_text())
    finally:
        api.stop()
    events = [json.loads(line) for line in log.read_text().splitlines() if "anonymous" in line]
    assert {event["requestURI"] for event in events} == {"/version"}
