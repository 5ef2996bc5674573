"""The few things that Saltern's node states need and Salt's own states do not do."""

import base64
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import paths, states
from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.common.wording import listed
from saltern.node.host import (
    facts,
    placed,
    pods,
    programs,
    record_copy,
    secrets,
    stamps,
    units,
    virtual_ip,
)
from saltern.node.host import keys as tls_keys

__opts__: dict[str, Any]
__pillar__: dict[str, Any]
__salt__: dict[str, Any]
__states__: dict[str, Any]

_STAMPS = Path(paths.STAMPS)


@states.explained
def unstamped(name: str, revision: str, withheld: Sequence[str] = ()) -> states.Result:
    """Report a change unless the component ``name`` is known to work at ``revision``.

    Watching files is not enough: a run that wrote them and then stopped leaves nothing to watch.

    ``withheld`` are the secret files that this run cannot write. It fails unless they are right,
    since the component would otherwise restart, and be stamped, with the wrong ones.
    """
    stamp = stamps.read(_STAMPS, name)
    if stamp and stamp.revision == revision and not stamp.drifted():
        return states.succeeded(name, "It passed its gate with these files.")
    if withheld and not (stamp and stamp.revision == revision and stamp.vouches_for(withheld)):
        return states.failed(
            name,
            f"Only a flow can write {listed(withheld)}, so {name} is left as it "
            "is. `salt-run saltern.status` names the flow to run.",
        )
    changes = {"revision": {"old": stamp and stamp.revision, "new": revision}}
    if __opts__["test"]:
        return states.pending(name, "It would be brought up to date.", changes)
    stamps.remove(_STAMPS, name)
    return states.succeeded(name, "It is brought up to date.", changes)


@states.explained
def default_kubeconfig(name: str, present: bool = True) -> states.Result:
    """Make root's ``~/.kube/config`` a link to the file ``name``, or take that link away.

    Anything else at that path is root's own, and stays.
    """
    link = Path("~root/.kube/config").expanduser()
    if os.path.lexists(link) and not (link.is_symlink() and link.readlink() == Path(name)):
        return states.succeeded(name, f"{link} is root's own.")
    result: states.Result = (
        __states__["file.symlink"](str(link), target=name, makedirs=True)
        if present
        else __states__["file.absent"](str(link))
    )
    return result


@states.explained
def secret_file(name: str, component: str) -> states.Result:
    """Manage the file ``name``, whose text is encrypted in this step's pillar.

    The text is no argument, since Salt caches compiled states and logs their arguments.
    """
    file = __pillar__["saltern_node"]["components"][component]["files"][name]
    result: states.Result = __states__["file.managed"](
        name,
        contents=secrets.decrypt(__opts__["pki_dir"], file["encrypted"]).decode(),
        mode=file["mode"],
        makedirs=True,
        dir_mode="0755",
        allow_empty=True,
        show_changes=False,
    )
    return result


@states.explained
def only_files(name: str, files: Sequence[str]) -> states.Result:
    """Delete what the component ``name`` was given earlier, and is not among these files."""
    directory = Path(paths.directory(name))
    changes = {"deleted": gone} if (gone := placed.obsolete(directory, files)) else {}
    if changes and __opts__["test"]:
        return states.pending(name, "Would be deleted.", changes)
    if not __opts__["test"]:
        placed.keep_only(directory, files)
    return states.succeeded(name, "It has no other file.", changes)


@states.explained
def keys_in_use(name: str, keys: Sequence[str]) -> states.Result:
    """Put each new TLS key in place of the old one, once its certificate has arrived."""
    if not (due := [path for path in keys if tls_keys.is_superseded(Path(path))]):
        return states.succeeded(name, "No new key is waiting to be used.")
    if __opts__["test"]:
        return states.pending(name, "Would be replaced.", {"replaced": due})
    for path in due:
        tls_keys.supersede(Path(path))
    return states.succeeded(name, "Replaced.", {"replaced": due})


@states.explained
def virtual_ip_released(name: str, port: int, unit: str, timeout: float = 60) -> states.Result:
    """Stop keepalived. If it holds the address ``name``, wait for another to serve ``port``."""
    changes = {"released": name} if virtual_ip.is_held(name) else {}
    if __opts__["test"]:
        return states.pending(name, "keepalived would be stopped.", changes)
    if changes:
        virtual_ip.release(name, port, unit, timeout)
    else:
        units.systemctl("stop", unit)
    return states.succeeded(name, "This host does not hold it, and will not take it.", changes)


@states.explained
def proxied(name: str) -> states.Result:
    """Give the rest of this job the proxy variables in the JSON file ``name``.

    Unlike ``environ.setenv``, it puts no password into the state's arguments or its result.
    """
    if not __opts__["test"]:
        os.environ.update(json.loads(Path(name).read_bytes()))
    return states.succeeded(name, "The programs that follow use the proxy.")


@states.explained
def packages_upgraded(name: str, pkgs: Sequence[str]) -> states.Result:
    """Upgrade those of these held packages that are installed, and hold them again.

    Salt lifts the holds while apt runs. The host has no stamp for that time, so if it loses power
    then, the next flow holds them again.
    """
    if __opts__["test"]:
        return states.pending(name, f"{listed(pkgs)} would be upgraded.")
    # Installing one would remove whatever the site has put in its place.
    if not (installed := [each for each in pkgs if __salt__["pkg.version"](each)]):
        return states.succeeded(name, "None of them is installed.")
    with stamps.withdrawn(_STAMPS, "host"):
        result: states.Result = __states__["pkg.latest"](name, pkgs=installed, refresh=True)
        __salt__["pkg.hold"](pkgs=installed)
    return result


@states.explained
def containers_ended(name: str, programs: Sequence[str], timeout: float = 60) -> states.Result:
    """Stop the kubelet and end all containers, unless containerd already runs from ``programs``.

    An older containerd cannot take over a newer one's shims. An empty list is the distribution's.
    """
    if (running := pods.runtime_programs()) in (None, list(programs)):
        return states.succeeded(name, "No other release is running.")
    changes = {"old": running, "new": programs}
    if __opts__["test"]:
        return states.pending(name, "Would be ended.", changes)
    pods.end_containers(Deadline(timeout))
    return states.succeeded(name, "Ended.", changes)


def record_stored(name: str) -> states.Result:
    """Store the sealed copy of the record that is in this job's pillar.

    It never fails. With no changes, the master knows that this node still lacks the copy.
    """
    if __opts__["test"]:
        return states.succeeded(name, "Only a flow stores it.")
    try:
        record_copy.keep(base64.b64decode(__pillar__["saltern_node"]["record"]))
    except SalternError as error:
        return states.succeeded(name, f"Not stored: {error}.")
    return states.succeeded(name, "Stored.", {"stored": paths.RECORD})


@states.explained
def stamped(name: str, revision: str, files: Sequence[str]) -> states.Result:
    """Note that the component ``name`` has passed its gate at ``revision``, with these files."""
    stamp = stamps.Stamp.of(revision, files)
    if stamp == stamps.read(_STAMPS, name):
        return states.succeeded(name, "Already stamped.")
    if __opts__["test"]:
        return states.pending(name, "Would be stamped.", {"revision": revision})
    stamps.write(_STAMPS, name, stamp)
    return states.succeeded(name, "Stamped.", {"revision": revision})


@states.explained
def unused(
    name: str,
    cluster_id: str,
    etcd_endpoints: Sequence[str] | None = None,
    node: Mapping[str, Any] | None = None,
    timeout: float = 60,
) -> states.Result:
    """Fail unless the live cluster can do without what the host ``name`` is about to delete.

    The host must belong to no cluster but ``cluster_id``. With ``etcd_endpoints``, it must not be
    a member there. With ``node``, the API must have no Node of that name and address.
    """
    from saltern.node.host import guards  # slow to import, and most jobs do without it

    deadline = Deadline(timeout)
    guards.require_owner(cluster_id)
    if etcd_endpoints is not None:
        guards.require_no_member(name, etcd_endpoints, timeout)
    if node is not None:
        guards.require_no_node(node["name"], node["address"], node["servers"], deadline.remaining)
    return states.succeeded(name, "The cluster does not use it.")


@states.explained
def emptied(name: str) -> states.Result:
    """Delete what is in the directory ``name``, but nothing that is mounted below it.

    The directory itself stays, since it may be a mount point.
    """
    if not (found := sorted(path.name for path in Path(name).glob("*"))):
        return states.succeeded(name, "Nothing is in it.")
    if __opts__["test"]:
        return states.pending(name, "Would be emptied.", {"deleted": found})
    programs.output("find", f"{name}/", "-xdev", "-mindepth", "1", "-delete", timeout=None)
    return states.succeeded(name, "Emptied.", {"deleted": found})


@states.explained
def pods_absent(name: str, timeout: float = 60) -> states.Result:
    """End this host's Pods, unmount their volumes and delete the Pod network's interfaces."""
    deadline = Deadline(timeout)
    left = pods.leftovers(deadline)
    if not left:
        return states.succeeded(name, "Nothing of any Pod is left.")
    if __opts__["test"]:
        return states.pending(name, "Would be removed.", left)
    pods.remove(deadline)
    return states.succeeded(name, "Removed.", left)


@states.explained
def vacant(name: str, components: Sequence[str], units: Sequence[str]) -> states.Result:
    """Fail if this host still has any of a cluster's daemons, credentials or data."""
    seen = facts.gather(dict.fromkeys(components))
    left = [
        *map(paths.directory, seen["components"]),
        # A package may have a unit of the same name, as kubeadm's kubelet does.
        *(f"{unit}.service" for unit in units if Path(paths.unit(unit)).exists()),
        *([paths.OWNER] if seen["owner"] else []),
        *([f"data in {paths.ETCD_DATA}"] if seen["etcd_data"] else []),
    ]
    if left:
        return states.failed(name, f"Still here: {listed(left, most=20)}.")
    return states.succeeded(name, "Nothing is left.")
