"""A record from before a replacement is put back, while another voter is off."""

import re
import shlex

from saltern_lab.layout import MASTER
from tests.faults import checks, disasters
from tests.faults.disasters import LATEST, RECORD
from tests.faults.replacement import Replacement
from tests.faults.rig import PATIENCE, expect
from tests.faults.trial import Scenario

COPY = "/root/old-record"
REFUSED = {"bootstrap": None, "update": None, "restore": LATEST, "reset": None}
ROLE_LABEL = "node-role.kubernetes.io/"

_REMOVAL = re.compile(
    r"^ *(salt-run (?:state\.orchestrate saltern\.orch\.removal|saltern\.remove) .*)$", re.MULTILINE
)


def stale_record(trial):
    rig = trial.rig
    replacement = Replacement.choose(rig, trial.random("target"))
    newcomer, (dead, survivor) = replacement.spare, replacement.staying

    with trial.case("replaced") as row:
        rig.configure(etcd={"on_workers": True})  # the one spare goes to the first replacement
        disasters.snapshot(rig)
        rig.output(MASTER, "cp", "-a", "-T", RECORD, COPY)
        rig.finish("removal", replacement.arguments)
        member_id = _member_id(rig, newcomer)
        rig.power_off(dead)
        _require_intact(rig, newcomer, member_id)
        row.happened = f"copied the record; {newcomer} replaced {replacement.target}"
        row.happened += f"; powered off {dead}"

    outputs = {}
    for flow, arguments in REFUSED.items():
        with trial.case(flow) as row:
            _put_the_copy_back(rig)
            with rig.start(flow, arguments) as run:
                result = run.flow.wait(PATIENCE)
            outputs[flow], row.happened = result.output, f"exit {result.returncode}"
            _require_intact(rig, newcomer, member_id)
            refused = result.returncode and not run.flow.steps and "Refused: " in result.output
            expect(refused, f"{flow} was not refused:\n{result.output[-2500:]}")
            row.happened = f"refused, exit {result.returncode}"

    with trial.case("status") as row:
        _put_the_copy_back(rig)
        row.happened, _ = disasters.diagnosis(rig, rf"\b{dead}\b")
        disasters.diagnosis(rig, "The newest record is the copy on")
        _require_intact(rig, newcomer, member_id)

    with trial.case("advised-removal") as row:
        advice = _REMOVAL.search(outputs["update"])
        expect(advice, f"The update's refusal prints no removal:\n{outputs['update'][-2500:]}")
        _put_the_copy_back(rig)
        done = rig.lab.run(MASTER, shlex.split(advice[1]), timeout=PATIENCE)
        output = done.stderr + done.stdout
        (rig.logs / "stale-advised-removal.log").write_text(f"{advice[1]}\n{output}")
        row.happened = f"`{advice[1]}`: exit {done.returncode}"
        _require_intact(rig, newcomer, member_id)
        expect(not done.returncode, f"The removal failed:\n{output[-2500:]}")
        voters = _require_any_healthy_cluster(rig, [survivor, newcomer], dead)
        row.happened += f"; the voters are {', '.join(voters)}"

    with trial.case("updated") as row:
        rig.finish("update")
        disasters.require_healthy_status(rig)
        _require_intact(rig, newcomer, member_id)
        row.happened = "exit 0 with the pillar never edited; status is healthy"
        _require_any_healthy_cluster(rig, [survivor, newcomer], dead)
    # The check that ends every scenario goes by the pillar.
    for host, roles in _live_roles(rig, survivor).items():
        rig.give_roles(host, roles)


def _put_the_copy_back(rig):
    """Before every flow, since the one before may have brought the record up to date."""
    rig.output(MASTER, "sh", "-c", f"rm -r {RECORD} && cp -a {COPY} {RECORD}")


def _member_id(rig, host):
    return checks.status(rig, host)["Status"]["header"]["member_id"]


def _require_intact(rig, host, member_id):
    """etcd has quorum, and `host` is still the member that it was, with its data."""
    has_data = rig.succeeds(host, "test", "-d", "/var/lib/etcd/member/wal")
    expect(has_data, f"{host}, a live voter, lost its etcd data.")

    def check():
        expect(checks.commits(rig, host), f"No write commits on {host}.")
        return _member_id(rig, host)

    found = checks.eventually("quorum", check, checks.ELECTION)
    expect(found == member_id, f"{host} is a new member, so its data was cleared.")


def _live_roles(rig, member):
    """The roles of every host but the admin node, by etcd's member list and the Nodes' labels."""
    roles = {host: [] for host in rig.lab.hosts if host != MASTER}
    for node in checks.objects(rig, "nodes"):
        name, labels = node["metadata"]["name"], node["metadata"]["labels"]
        roles[name] += [it for it in ("control-plane", "worker") if ROLE_LABEL + it in labels]
    for name in rig.operator.voters(member):
        expect(name, "A voter has never started.")
        roles[name].append("etcd")
    return roles


def _require_any_healthy_cluster(rig, staying, dead):
    """Whichever node took the dead one's roles, the others keep theirs. Return the voters."""
    roles = _live_roles(rig, staying[0])

    def holders(*wanted):
        return sorted(host for host in roles if {*wanted} & {*roles[host]})

    expect(not roles[dead], f"{dead} still counts as {roles[dead]}.")
    for role, hosts in (
        ("etcd", staying),
        ("control-plane", staying),
        ("worker", rig.holders("worker")),
    ):
        expect({*hosts} <= {*holders(role)}, f"Only {holders(role)} run as {role}.")
    nodes = {host: host for host in holders("control-plane", "worker")}
    checks.require_cluster(rig, holders("etcd"), holders("control-plane"), nodes)
    return holders("etcd")


CASES = ["replaced", *REFUSED, "status", "advised-removal", "updated"]
SCENARIOS = [Scenario("stale", CASES, stale_record, spends_lab=True)]
