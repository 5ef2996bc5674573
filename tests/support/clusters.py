"""The lab's cluster as a pillar and as a Cluster, for tests to vary."""

from saltern import config


def lab_pillar():
    """A fresh copy of the value of the `saltern:` key."""
    return {
        "name": "lab",
        "nodes": {
            "admin": {"address": "192.0.2.10", "roles": ["admin"]},
            "m1": {"address": "192.0.2.11", "roles": ["control-plane", "etcd"], "zone": "a"},
            "m2": {"address": "192.0.2.12", "roles": ["control-plane", "etcd"], "zone": "b"},
            "m3": {"address": "192.0.2.13", "roles": ["control-plane", "etcd"], "zone": "c"},
            "w1": {"address": "192.0.2.21", "roles": ["worker"]},
            "w2": {"address": "192.0.2.22", "roles": ["worker"]},
            "s1": {"address": "192.0.2.31", "roles": [], "zone": "a"},
        },
        "kubernetes": {
            "version": "1.33.4",
            "pod_cidr": "10.244.0.0/16",
            "service_cidr": "10.96.0.0/16",
        },
        "etcd": {"version": "3.5.16"},
        "flannel": {"backend": "vxlan", "healthz_port": 8471},
    }


def merged(base, overrides):
    """Mappings merge at every depth; any other value replaces."""
    result = dict(base)
    for key, value in overrides.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
    return result


def cluster(**overrides):
    """The lab's cluster with the overrides merged in. `nodes={"w2": None}` drops a node."""
    pillar = merged(lab_pillar(), overrides)
    pillar["nodes"] = {name: node for name, node in pillar["nodes"].items() if node is not None}
    return config.load(pillar)


def ldap(**config):
    """A connector that Dex could open."""
    needed = {"host": "ldap.test", "userSearch": {"baseDN": "dc=test", "username": "uid"}}
    return {"type": "ldap", "id": "l", "name": "LDAP", "config": {**needed, **config}}
