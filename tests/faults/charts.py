"""A chart with hooks and a CRD, from a file root and from a private registry."""

import base64

from saltern_lab import artifacts, mirror
from saltern_lab.layout import MASTER
from saltern_lab.programs import call
from saltern_lab.servers import registry as registries
from tests.faults import checks, disasters
from tests.faults.rig import expect
from tests.faults.trial import Scenario
from tests.support import charts

PASSWORD = "a-value-that-stays-secret"
SEARCHED = ("/var/cache/salt", "/var/log", "/var/lib/saltern/lab/history", "/tmp")
# Salt 3008 keeps the pillar that it compiles for the master itself, with what the operator wrote.
NOT_SEARCHED = f"--exclude={MASTER}_master.p"


def lifecycle(trial):
    rig, kubectl = trial.rig, trial.rig.operator.kubectl
    rig.lab.add_to_mirror(mirror.helm_files())
    standard = rig.pillar()
    for version in ("1.0.0", "1.1.0"):
        rig.write(MASTER, path := f"/srv/salt/site/web-{version}.tgz", "")
        rig.lab.path(MASTER, path).write_bytes(charts.archive(version))

    def use(chart, image=None, **more):
        values = {"image": image or checks.busybox(), "hookImage": checks.busybox()}
        values |= {"password": PASSWORD, "claim": True}
        rig.configure(
            addons={"web": {"chart": chart, "namespace": "web", "values": values, **more}}
        )

    def require(version, *hooks):
        found = {(it["kind"], it["metadata"]["name"]): it for it in _objects(rig)}
        expect(found["Gadget", "web"]["spec"]["version"] == version, f"It is not {version}.")
        expect(found["Deployment", "web"]["status"].get("readyReplicas") == 1, "It is not ready.")
        stored = base64.b64decode(found["Secret", "web"]["data"]["password"]).decode()
        expect(stored == PASSWORD, "Its Secret has another password.")
        ran = {name for (kind, name), it in found.items() if it.get("status", {}).get("succeeded")}
        expect(ran == {*hooks}, f"These hooks have run: {ran}.")

    with trial.case("installed") as row:
        use("salt://site/web-1.0.0.tgz")
        rig.finish("update")
        require("1.0.0", "pre-install")
        disasters.require_healthy_status(rig)
        kubectl("scale", "--namespace=web", "deployment/web", "--replicas=2")
        status = rig.output(MASTER, "salt-run", "saltern.status")
        expect("Changed in the cluster: Deployment web/web" in status, status)
        row.happened = "helm was downloaded, and the chart is ready; status names a manual edit"

    with trial.case("upgraded") as row:
        use("salt://site/web-1.1.0.tgz")
        expect("Could not" not in (output := rig.finish("update")), output)
        require("1.1.0", "pre-install", "post-upgrade")
        row.happened = "the new version was tried on the API, and then ran its hook"

    with trial.case("rolled-back") as row:
        use("salt://site/web-1.0.0.tgz", "nowhere.test/web:1")
        result = rig.attempt("update", {"saltern": {"timeouts": {"addons": 20}}})
        expect(result.returncode == 1 and "Rolled back: admin" in result.output, result.output)
        require("1.1.0", "pre-install", "post-upgrade", "post-rollback")
        row.happened = "an image that cannot be pulled: exit 1, and helm has rolled it back"

    with trial.case("from-registry") as row:
        registry = registries.start_registry(rig.lab)
        _push(rig, registry, "1.2.0")
        login = {"ca": registry.ca, "username": registry.username, "password": registry.password}
        rig.configure(registries={registry.name: login})
        use(f"oci://{registry.name}/charts/web", version="1.2.0")
        rig.finish("update", {"only": [MASTER]})
        require("1.2.0", "pre-install", "post-upgrade", "post-rollback")
        for secret in (PASSWORD, registry.password):
            found = rig.lab.run(
                MASTER, ["grep", "-rlF", NOT_SEARCHED, "-e", secret, *SEARCHED], timeout=120
            )
            expect(not found.stdout, f"A secret is in {found.stdout}")
        row.happened = "pulled with a login and a private CA; no cache or log has a secret"

    with trial.case("removed") as row:
        rig.write_pillar(standard)
        output = rig.finish("update")
        left = {it["kind"] for it in _objects(rig)} - {"Job"}
        expect(left == {"PersistentVolumeClaim"}, f"Left: {left}.")
        kubectl("wait", "--namespace=web", "job/pre-delete", "--for=condition=Complete")
        expect("PersistentVolumeClaim web/web is in no add-on now" in output, output)
        disasters.require_healthy_status(rig)
        kubectl("delete", "--wait=false", "namespace/web", "crd/gadgets.example.test")
        row.happened = (
            "its hook ran and its objects are gone; a warning names the claim, which stays"
        )


def _objects(rig):
    return checks.objects(rig, "gadgets,deployments,secrets,jobs,pvc", "--namespace=web")


def _push(rig, registry, version):
    (path := rig.logs / f"web-{version}.tgz").write_bytes(charts.archive(version))
    login = (f"--username={registry.username}", f"--password={registry.password}")
    helm = ("env", "-i", f"HOME={rig.logs}", artifacts.helm_bin() / "helm")
    where = (f"oci://{registry.name}/charts", f"--ca-file={registries.CA}")
    call(*rig.lab.network.command(*helm, "push", path, *where, *login))


CASES = ["installed", "upgraded", "rolled-back", "from-registry", "removed"]
SCENARIOS = [Scenario("charts", CASES, lifecycle)]
