"""Charts as add-ons, with the real helm and a real API server."""

import base64
import json
import ssl
import subprocess
import threading
from dataclasses import asdict, replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.node.addons.apply import Applier
from saltern.node.addons.dry_run import DryRun
from saltern.node.addons.helm import Chart
from saltern_lab import artifacts
from tests.support import apiserver, charts
from tests.support.certificates import Authority

PASSWORD = "correct horse"


class Site:
    def __init__(self, api, namespace, binaries):
        self.api, self.namespace, self.binaries = api, namespace, binaries

    def chart(self, version="1.0.0", **values):
        archive = base64.b64encode(charts.archive(version)).decode()
        helm = str(artifacts.helm_bin() / "helm")
        values = {"password": PASSWORD, **values}
        return Chart("web", self.namespace, "salt://web.tgz", archive, None, values, helm)

    def apply(self, *addons, timeout=apiserver.PATIENCE):
        applier = Applier(self.api.kubectl, Deadline(timeout), binaries=str(self.binaries))
        applier.run(addons)
        return applier

    def release(self):
        return self.chart().release(self.api.kubectl, Deadline(apiserver.PATIENCE))

    def drift(self, chart):
        return self.release().drift(chart.digest)[0]

    def objections(self, chart):
        rehearsal = DryRun(self.api.kubectl, Deadline(apiserver.PATIENCE))
        return [it for _, it in rehearsal.objections({"web.json": json.dumps(asdict(chart))})]

    def get(self, path, group="api/v1"):
        return self.api.get(f"/{group}/namespaces/{self.namespace}/{path}")

    def hooks(self):
        return {it["metadata"]["name"] for it in self.get("configmaps")["items"]}

    def version(self):
        gadget = self.get("gadgets/web", "apis/example.test/v1")
        return gadget and gadget["spec"]["version"]


@pytest.fixture
def site(request, tmp_path_factory, tmp_path):
    (tmp_path / "helm").mkdir()
    (tmp_path / "helm/4").symlink_to(artifacts.helm_bin())
    namespace = f"chart-{request.node.function.__code__.co_firstlineno}"
    own = Site(apiserver.shared(request, tmp_path_factory), namespace, tmp_path)
    yield own
    own.apply()


def test_a_chart_is_installed_compared_upgraded_and_uninstalled_and_its_data_stays(site):
    first, second, title = site.chart(claim=True), site.chart("1.1.0"), site.release().title
    assert site.drift(first) == [title]
    assert site.apply(first).changes == {"added": [title]}
    assert (site.version(), site.hooks()) == ("1.0.0", {"pre-install"})
    assert (site.apply(first).changes, site.drift(first)) == ({}, [])

    secret = f"/api/v1/namespaces/{site.namespace}/secrets/web"
    site.api.request("PATCH", secret, {"stringData": {"password": "edited"}})
    assert site.drift(first) == [f"Secret {site.namespace}/web"]
    assert site.apply(first).changes == {"changed": [title]}
    assert base64.b64decode(site.api.get(secret)["data"]["password"]).decode() == PASSWORD
    assert site.hooks() == {"pre-install"}

    assert site.objections(second) == []
    site.apply(second)
    assert (site.version(), site.hooks()) == ("1.1.0", {"pre-install", "post-upgrade"})
    assert "deletionTimestamp" not in site.get("persistentvolumeclaims/web")["metadata"]

    site.apply(first)
    gone = site.apply()
    assert gone.changes == {"removed": [title]}
    assert (site.version(), site.release().revisions()) == (None, [])
    assert "pre-delete" in site.hooks()
    assert "deletionTimestamp" not in site.get("persistentvolumeclaims/web")["metadata"]
    assert [it.split()[0] for it in gone.warnings] == ["PersistentVolumeClaim"]


def test_going_back_from_an_upgrade_that_is_not_ready_is_helms_rollback(site):
    site.apply(first := site.chart())
    with pytest.raises(SalternError, match=r"Deployment \S+/web to be ready"):
        site.apply(site.chart("1.1.0", image="never-starts"), timeout=2)
    site.apply(first)
    assert (site.version(), site.drift(first)) == ("1.0.0", [])
    assert "post-rollback" in site.hooks()
    assert site.get("deployments/web", "apis/apps/v1") is None


def test_a_release_that_was_made_by_hand_is_upgraded_after_a_killed_helm_and_never_deleted(
    site, tmp_path
):
    (path := tmp_path / "web.tgz").write_bytes(charts.archive("0.9.0"))
    where = (f"--kubeconfig={site.api.kubectl.kubeconfig}", f"--namespace={site.namespace}")
    helm = [site.chart().helm, "upgrade", "--install", "--create-namespace", "web", path, *where]
    subprocess.run(helm, check=True, capture_output=True, env={"HOME": str(tmp_path)})
    with subprocess.Popen(
        [*helm, "--set=hookImage=never-starts"], env={"HOME": str(tmp_path)}
    ) as run:
        apiserver.eventually("its hook", lambda: site.get("jobs/post-upgrade", "apis/batch/v1"))
        run.kill()
    assert site.release().revisions()[0].status == "pending-upgrade"
    with pytest.raises(SalternError, match="to be ready"):
        site.apply(site.chart(image="never-starts"), timeout=2)
    assert site.version() == "0.9.0"
    site.apply(site.chart())
    assert (site.apply().changes, site.version()) == ({}, "1.0.0")


def test_a_chart_comes_from_a_url_that_only_its_ca_vouches_for(site, tmp_path):
    (tmp_path / "web.tgz").write_bytes(charts.archive("2.0.0"))
    authority, context = Authority(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    own = authority.issue("charts")
    context.load_cert_chain(own.cert, own.key)
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), files) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}/web.tgz"
        chart = replace(site.chart(), chart=url, archive=None)
        [objection] = site.objections(chart)
        site.apply(chart := replace(chart, ca=Path(authority.cert).read_text()))
        server.shutdown()
    assert ("unknown authority" in objection["text"], objection["is_certain"]) == (True, False)
    site.api.request("DELETE", f"/apis/example.test/v1/namespaces/{site.namespace}/gadgets/web")
    site.apply(chart)  # a repair needs no server
    assert site.version() == "2.0.0"


def test_no_message_shows_a_value(site):
    site.apply(site.chart())
    weak = site.chart(password="weak-1234")
    [objection] = site.objections(weak)
    assert objection["is_certain"]
    with pytest.raises(SalternError) as failure:
        site.apply(weak)
    for text in (objection["text"], str(failure.value)):
        assert "*** is too weak" in text
        assert "1234" not in text
