"""The master's reading of a manifest, against kubectl's own, and what `check` says of add-ons."""

import json

import pytest

from saltern import config
from saltern.common import addon_manifest
from saltern.common.deadline import Deadline
from saltern.common.errors import InvalidInput
from saltern.node.addons import manifest
from saltern.node.kube.kubectl import Kubectl
from saltern_lab import artifacts
from tests.support import charts
from tests.support.clusters import lab_pillar, merged
from tests.support.world import World

X = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: x\n"
Y = X.replace("name: x", "name: z")
LIST = "apiVersion: v1\nkind: List\nitems:\n"
PROD = "- {apiVersion: v1, kind: ConfigMap, metadata: &m {name: x, namespace: prod}}\n"


def as_json(name, **more):
    return json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, **more})


AS_SHIPPED = {
    "null namespace": X + "  namespace: null\n",
    "comments": f"# top\n---\n{X}--- # next\n# nothing\n---\n{Y}",
    "two files with a BOM, joined": f"{X}---\n\ufeff{Y}",
    "merge": f"{LIST}- &a {as_json('x')}\n- {{<<: *a, metadata: {{name: z}}}}\n",
    "merged namespace": LIST
    + PROD
    + "- {apiVersion: v1, kind: ConfigMap, metadata: {<<: *m, name: z}}\n",
    "merge comes last": LIST
    + PROD
    + "- {apiVersion: v1, kind: Secret, metadata: {name: z, <<: [*m]}}\n",
    "an anchor twice": X + "data:\n  a: &v '1'\n  b: &v '2'\n  c: =\n",
    "JSON stream": f"{as_json('x')}\n{as_json('z', data={'a': '😀'})}",
    "JSON with tabs": json.dumps(json.loads(as_json("x")), indent="\t"),
    "a kind that ends in List": "apiVersion: a.test/v1\nkind: AllowList\nmetadata: {name: x}\n",
}


@pytest.mark.parametrize("text", AS_SHIPPED.values(), ids=AS_SHIPPED)
def test_the_master_finds_the_objects_that_kubectl_does(text):
    kubectl = Kubectl(str(artifacts.kubernetes_bin("1.33.4") / "kubectl"), "/dev/null")
    expected = list(map(manifest.reference, manifest.objects(kubectl, Deadline(60), text)))
    assert expected
    assert addon_manifest.read(text) == (expected, [])


def loaded(content=b"", **overrides):
    return config.load(merged(lab_pillar(), overrides), lambda name: content)


def obstacle(content=b"", **overrides):
    [found] = config.obstacles(loaded(content, **overrides))
    return found


def aliases(levels):
    rows = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, levels))
    return f"a0: &a0 [{', '.join('x' * 10)}]\n{''.join(rows)}{X}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{X}---\n{Y}{X}", "the mapping at line 6 has `apiVersion` twice. Is a `---` missing?"),
        (X + "data:\n  a: one\n  a: two\n", "line 6 has `a` twice. Keep one."),
        (as_json("x")[:-1] + ', "data": {}, "data": {}}', "has `data` twice"),
        (X + "data:\n  a: {{ pillar.a }}\n", "is not valid YAML at line 6"),
        (f"{X}---\na: *nowhere\n", "is not valid YAML at line 6"),
        (aliases(10), "past the limit of 16 MiB, with its aliases expanded"),
        ("- " * 100_000, "nested deeper than the limit"),
        ("\n".join(as_json(f"x{n}") for n in range(5001)), "limit of 5,000 objects"),
        ("apiVersion: apps/v1\nkind: DaemonSet\nmetadata: {name: calico-node}\n", "so is flannel"),
    ],
    ids=range(9),
)
def test_what_is_ambiguous_or_too_large_holds_up_a_rollout_alone(text, words):
    assert words in obstacle(text.encode(), addons={"a": "salt://a"})


def test_no_file_is_read_past_the_limit_for_all_of_them():
    fetched = []
    files = {f"f{number}": "salt://a" for number in range(30)}
    pillar = merged(lab_pillar(), {"kubelet": {"files": files}})
    cluster = config.load(pillar, lambda name: fetched.append(name) or b"x" * 8 * 10**6)
    [found] = config.obstacles(cluster)
    assert (len(fetched), "past their limit of 16 MiB" in found) == (3, True)


@pytest.mark.parametrize(
    ("addon", "words"),
    [
        ({"chart": "oci://r.test/web"}, "needs a `version`"),
        ({"chart": "oci://r.test/web", "version": "^1.2"}, "not one release"),
        ({"chart": "https://r.test/web.tgz", "version": "1.0.0"}, "no other takes one"),
        ({"chart": "https://u:hunter2@r.test/web.tgz"}, "no credentials"),
        ({"chart": "bitnami/nginx"}, "URL of a chart"),
        ({"chart": "salt://a", "source": "salt://a"}, "needs one of"),
        ({"chart": "salt://a", "values": "password: hunter2"}, "must be a mapping"),
        ({"source": "salt://a", "values": {}}, "only a `chart` takes"),
    ],
)
def test_a_chart_that_is_written_wrongly_is_named(addon, words):
    with pytest.raises(InvalidInput, match=words) as failure:
        loaded(addons={"web": addon})
    assert "hunter2" not in str(failure.value)


def connector(kind, **own):
    return {"dex": {"connectors": [{"type": kind, "id": "a", "name": "A", "config": own}]}}


def client(**own):
    user = {"email": "a@example.test", "username": "a", "hash": "$2a$10$" + "a" * 53}
    return {
        "dex": {"static_users": [user], "clients": [{"id": "a", "name": "A", "secret": "s", **own}]}
    }


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"addons": {"web": {"chart": "salt://a"}}}, "is not a chart's archive"),
        ({"addons": {"web": {"chart": "http://r.test/web.tgz"}}}, "plain http"),
        ({"addons": {"cni": {"chart": "https://r.test/cilium-1.18.0.tgz"}}}, "so is flannel"),
        (connector("LDAP"), "Did you mean 'ldap'?"),
        (connector("ldap", userSearch={"baseDN": "dc=a", "username": "uid"}), "needs `host`"),
        (connector("github", clientID=1234), "clientID: Dex exits unless this is text"),
        (connector("oidc", issuer="https://a.test", insecureCA="true"), "true or false"),
        (client(redirectURIs="https://a.test"), "redirectURIs: Dex exits unless this is a list"),
        (client(secretEnv="SECRET"), "Delete secretEnv"),
        ({"kubelet": {"extra_args": {"max-pods": 500}}}, "/24 has only 256 addresses"),
        (
            {"pools": {"a": {"kubelet": {"config": {"maxPods": 500}}}}},
            "pools.a.kubelet.config.maxPods",
        ),
        ({"api": {"audit_policy": {"rules": [{"level": "metadata"}]}}}, "Did you mean 'Metadata'?"),
    ],
)
def test_what_could_not_work_is_named(overrides, words):
    assert words in obstacle(**overrides)


def test_a_chart_brings_helm_to_the_admin_node_and_its_values_show_nowhere(tmp_path):
    def web(password):
        addon = {"chart": "salt://web.tgz", "values": {"password": password}}
        return loaded(charts.archive("1.0.0"), addons={"web": addon})

    world = World(tmp_path, web("hunter2"))
    world.run("bootstrap")
    result = world.use(web("hunter3")).run("update")
    hosts = world.fleet.hosts
    assert [name for name in hosts if "helm" in str(hosts[name].binaries)] == ["admin"]
    assert [name for name in hosts if "hunter3" in hosts[name].everything()] == ["admin"]
    assert "web.json changes" in result.plan
    assert "hunter" not in str([world.said, world.events, world.fleet.calls, world.store.history()])
    assert "hunter3" in world.fleet.tried["/etc/saltern/addon_site/web.json"]
