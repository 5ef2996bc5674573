"""Write a release's fixtures to `formatN/` beside this file, with the code of that release.

They stand for clusters that are out there, so they are never made again with newer code. To add
one, run this from a checkout of a commit in `RELEASES`:

    git worktree add /tmp/released 594ce05
    cd /tmp/released && make env
    PYTHONPATH=. .venv/bin/python PATH/TO/tests/library/generate_fixtures.py

Keys and IDs are random, and a release's files belong together, so commit all of them or none.
"""

import dataclasses
import itertools
import json
import lzma
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from saltern import config
from saltern.common import paths, tree
from saltern.node.host import stamps
from tests.support import world as worlds
from tests.support.clusters import lab_pillar, merged
from tests.support.world import World

RELEASES = {"c3b3f71": 1, "594ce05": 3}  # with the format of each one's record
USER = {"email": "ada@example.com", "username": "ada", "hash": "$2y$10$" + "a" * 53}
PILLAR = merged(
    lab_pillar(),
    {
        "certificates": {"days": 36_500, "authority_days": 36_500},
        "dex": {"static_users": [USER]},
    },
)
del PILLAR["nodes"]["w2"]
FLEET_FIELDS = ("hosts", "seats", "leader", "nodes", "addons", "data", "generation", "_ids")


def record_format():
    """That of the release which is imported."""
    used = ["_utils", "pillar", "salt", "tests/support"]
    for commit, number in RELEASES.items():
        command = ["git", "diff", "--quiet", commit, "--", *used]
        if subprocess.run(command, cwd=tree.root()).returncode == 0:
            return number
    sys.exit(f"{tree.root()} is not a checkout of {' or '.join(RELEASES)}.")


FORMAT = record_format()
OUTPUT = Path(__file__).resolve().parent / f"format{FORMAT}"


def plain(value):
    if dataclasses.is_dataclass(value):
        return vars(value)
    if isinstance(value, bytes):
        return {"latin-1": value.decode("latin-1")}  # unlike base64, it compresses well
    return sorted(value)


def add_addresses(fleet):
    """A real Node has an address, which the first release's stand-in left out."""
    for name, node in fleet.nodes.items():
        node["address"] = fleet.hosts[name].address


def save(name, world, pillar, command=None):
    add_addresses(world.fleet)
    fixture = {
        "pillar": pillar,
        "stopped": command,
        "files": world.on_disk(),
        "fleet": {field: getattr(world.fleet, field) for field in FLEET_FIELDS},
    }
    text = json.dumps(fixture, default=plain, indent=1)
    (OUTPUT / f"{name}.json.xz").write_bytes(lzma.compress(text.encode()))


def save_midway(name, world, moment, flow, given, edit=None):
    """Save what a SIGKILL would leave once `moment`, a node and an action, has been played."""
    pillar = merged(PILLAR, edit or {})
    world.use(config.load(pillar))
    world.fleet.after[moment] = lambda: save(name, world, pillar, [flow, given])
    world.run(flow, **given)
    assert not world.fleet.after, f"{name} never played {moment}"


def save_stamp(directory):
    """With relative paths, so that a test can make the same files anywhere."""
    os.chdir(directory)
    small, large = Path("etcd.service"), Path("etcd")
    small.write_text("[Service]\n")
    small.chmod(0o644)
    large.write_bytes(bytes(2 << 20))
    large.chmod(0o755)
    os.utime(large, (1_700_000_000, 1_700_000_000))
    stamps.write(OUTPUT, "stamp", stamps.Stamp.of("r1", [str(small), str(large)]))
    os.chdir(OUTPUT)


def generate(directory):
    # Older than the job IDs of the tests, which would otherwise overwrite this history.
    worlds._JIDS = itertools.count(20250101000000000000)
    idle = World(directory / "idle", config.load(PILLAR))
    idle.run("bootstrap")
    idle.fleet.data["before"] = "the snapshot"
    add_addresses(idle.fleet)
    idle.snapshot()
    idle.fleet.data["after"] = "the snapshot"
    save("idle", idle, PILLAR)
    status = json.dumps(idle.status(), indent=1).replace(str(idle.records), "/var/lib/saltern")
    (OUTPUT / "status.json").write_text(status + "\n")
    (OUTPUT / "owner.json").write_text(idle.fleet.hosts["m1"].text("host", paths.OWNER))
    save_stamp(directory)

    def copy():
        return World.restored(Path(tempfile.mkdtemp(dir=directory)), idle.capture())

    new = World(directory / "new", config.load(PILLAR))
    save_midway("first-bootstrap", new, ("m2", "apiserver"), "bootstrap", {})
    member = {"nodes": {"s1": {"roles": ["etcd"]}}}
    save_midway("adding-a-member", copy(), ("s1", "etcd"), "bootstrap", {}, member)
    version = {"kubernetes": {"version": "1.34.3"}}
    save_midway("update", copy(), ("m2", "apiserver"), "update", {}, version)
    patching = {"apply": ["os.patches"], "reboot": True}
    save_midway("update-with-reboot", copy(), ("m2", "reboot"), "update", patching)
    replacing = {"target": "m1", "replacement": "s1"}
    save_midway("removal-of-healthy", copy(), ("s1", "apiserver"), "removal", replacing)
    dead = copy()
    dead.fleet.power_off("m1")
    save_midway("removal-of-dead", dead, ("m2", "etcd-add-learner"), "removal", replacing)
    restoring = {"snapshot": "latest", "confirm": "lab"}
    save_midway("restore", copy(), ("m1", "restore-swap"), "restore", restoring)
    save_midway("reset", copy(), ("m1", "clean"), "reset", {"confirm": "lab"})
    if FORMAT >= 3:
        save_midway("rotation", copy(), ("admin", "replace-pods"), "rotate", {})
        save_rotated(copy())
        save_adopted(directory / "adopted")


def save_rotated(world):
    """Its oldest snapshot has m1 and the old keys. Its newest has neither."""
    pillar = merged(PILLAR, {"snapshots": {"keep": 9}})  # a rotation takes four of its own
    world.use(config.load(pillar)).run("removal", target="m1", replacement="s1")
    world.run("rotate")
    world.fleet.data["rotated"] = "the keys"
    world.snapshot()
    save("rotated", world, pillar)


def save_adopted(directory):
    from tests.support.kubeadm import KubeadmWorld  # the first release has none

    world = KubeadmWorld.new(directory)
    more = {"nodes": {"s1": PILLAR["nodes"]["s1"]}, "certificates": {"days": 3650}}
    pillar = merged(world.discover()[0]["saltern"], more)
    world.use(config.load(pillar)).run("adopt")
    world.fleet.data["before"] = "the snapshot"
    world.snapshot()
    world.fleet.data["after"] = "the snapshot"
    save("adopted", world, pillar)


if __name__ == "__main__":
    OUTPUT.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        generate(Path(temporary))
