"""What `saltern check` makes of flags, files, pools, the runtime and add-ons."""

import itertools
import re
from datetime import datetime, timezone

import pytest
import yaml

from saltern import components, config
from saltern.common import pki
from saltern.common.errors import InvalidInput
from saltern.components.spec import Machine, RenderContext, Topology
from saltern_cli import pillar_file
from saltern_cli.main import main
from tests.support.clusters import cluster, lab_pillar, merged

USER = "{email: a@b.test, username: a, hash: '$2y$%s$" + "a" * 53 + "'}"
DEX = f"dex: {{static_users: [{USER % 10}]}}"
CRI = "io.containerd.grpc.v1.cri"
DEFAULT_RUNTIME = "{containerd: {default_runtime_name: a}}"
OBJECT = "{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: kube-system}}"


def loaded(text, fetch=None):
    return config.load(merged(lab_pillar(), yaml.safe_load(text)), fetch)


def file(section, flag, content):
    return f"{section}: {{extra_args: {{{flag}: a.yaml}}, files: {{a.yaml: {content}}}}}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("api: {extra_args: {enable-admission-plugins: null}}", "null cannot drop it"),
        ("api: {extra_args: {v: []}}", "empty list"),
        ("api: {extra_args: [--etcd-servers=x]}", "etcd-servers: Saltern must control"),
        ("api: {extra_args: [--v 4]}", "not a flag's name"),
        ("api: {files: {../a: x}}", "no directory"),
        ("api: {files: {a: 'salt://../x'}}", "not the URL of a file"),
        ('api: {files: {a: {b: "\\u2028"}}}', "U+2028"),
        ("api: {files: {a: [1]}}", "expected text"),
        ("kubelet: {config: {maxpods: 1}}", "would ignore it. Did you mean 'maxPods'"),
        ("kubelet: {config: {authorization: {mode: AlwaysAllow}}}", "mode to be 'Webhook'"),
        ("kubelet: {config: {authentication: null}}", "Saltern needs"),
        ("kubelet: {config: {clusterDomain: a}}", "Set kubernetes.dns_domain"),
        ("nodes: {w1: {pool: gpus}}\npools: {gpu: {}}", "Did you mean 'gpu'"),
        ("pools: {gpu: {kubelet: {maxPods: 9}}}", "under `config:`"),
        ("pools: {gpu: {kubelet: {extra_args: {node-ip: x}}}}", "gpu.kubelet.extra_args.node-ip"),
        ("nodes: {w1: {labels: [a=1, a=2]}}", "two values"),
        ("nodes: {w1: {taints: {key: a}}}", "not a taint"),
        ("containerd: {config: {version: 3}}", "version to be 2"),
        (
            f"containerd: {{config: {{plugins: {{{CRI}: {{registry: {{mirrors: a}}}}}}}}}}",
            "`registries`",
        ),
        ("containerd: {config: {a: [null]}}", "TOML"),
        ("registries: {'https://r.test': {}}", "no scheme"),
        ("registries: {r.test: {username: u}}", "both"),
        ("registries: {r.test: {username: u, password: 123}}", "quotes"),
        ("registries: {r.test: {ca: /etc/ca.crt}}", "not a certificate"),
        ("registries: {docker.io: {}, index.docker.io: {}}", "given twice"),
        ("proxy: {http: 'proxy.test:3128'}", "http://"),
        ("coredns: {upstreams: [127.0.0.53]}", "CoreDNS itself"),
        ("coredns: {upstreams: [10.96.0.10]}", "own Service"),
        ("coredns: {upstreams: [dns.test]}", "not an IP address"),
        ("coredns: {zones: {cluster.local: [192.0.2.53]}}", "serves itself"),
        ("coredns: {zones: {corp.test: []}}", "at least one"),
        ("addons: {a: {source: 'https://a.test/a.yaml'}}", "salt://"),
        ("addons: {a: {manifest: 'kind: Pod'}}", "object 1 has no apiVersion"),
        ("addons: {a: {manifest: '# nothing'}}", "holds no object"),
        ("profile: stig", "Choose from: cis"),
    ],
)
def test_a_mistake_is_reported_once_and_by_name(text, expected):
    with pytest.raises(InvalidInput) as caught:
        loaded(text)
    [problem] = caught.value.problems
    assert expected in problem


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("api: {extra_args: {disable-admission-plugins: [NodeRestriction]}}", "a node could"),
        ("api: {extra_args: {enable-admission-plugins: A, disable-admission-plugins: A}}", "A too"),
        ("api: {extra_args: {anonymous-auth: false}}", "conditions: [{path: /readyz}]"),
        ("api: {extra_args: {authorization-mode: null}}", "anybody"),
        ("api: {extra_args: {authentication-config: /etc/a.yaml}}\n" + DEX, "add Dex"),
        ("api: {extra_args: {authentication-config: /a, oidc-client-id: a}}", "oidc-client-id"),
        ("api: {extra_args: {authorization-config: /a, authorization-mode: RBAC}}", "in the file"),
        (file("api", "authentication-config", "{anonymous: {enabled: false}}"), "/readyz"),
        (
            file(
                "api",
                "authentication-config",
                "{anonymous: {enabled: true, conditions: [{path: /livez}]}}",
            ),
            "/readyz",
        ),
        (file("api", "authentication-config", "'a: ['"), "not one YAML mapping"),
        (file("api", "authorization-config", "{authorizers: [{type: RBAC}]}"), "Node and RBAC"),
        (file("scheduler", "config", "{leaderElection: {leaderElect: false}}"), "race"),
        ("api: {extra_args: {audit-webhook-config-file: b.yaml}, files: {a.yaml: x}}", "'a.yaml'?"),
        ("kubelet: {config: {maxPods: 9}, extra_args: {max-pods: 8}}", "override config.maxPods"),
        (
            "kubelet: {extra_args: {max-pods: 8}}\npools: {a: {kubelet: {config: {maxPods: 9}}}}",
            "pools.a",
        ),
        ("kubelet: {config: {evictionSoft: {memory.available: 1Gi}}}", "evictionSoftGracePeriod"),
        (file("scheduler", "config", "{leaderElection: 5}"), "must be mappings"),
        (
            f"containerd: {{config: {{plugins: {{{CRI}: {DEFAULT_RUNTIME}}}}}}}",
            "'a' needs a runtime_type",
        ),
        ("kube_proxy: {mode: none}", "cni.plugin: none"),
        ("controller_manager: {extra_args: {allocate-node-cidrs: false}}", "flannel needs"),
        ("etcd: {version: 3.7.0, extra_args: {experimental-a: b}}", "no experimental flags"),
        ("kubernetes: {version: 1.36.0}\ncontainerd: {version: 1.7.28}", "2.2 or later"),
        (DEX.replace("]}", "], clients: [{id: a, secret: b}]}"), "`name`"),
        (DEX.replace("]}", "], clients: [{id: a, name: b}]}"), "`secret` or `public"),
        (DEX.replace("]}", "], clients: [{id: a, name: b, secret: 12}]}"), "in quotes"),
        (f"dex: {{static_users: [{USER % '05'}]}}", "from 10 to 16"),
        (f"dex: {{static_users: [{USER % 17}]}}", "from 10 to 16"),
        (f"addons: {{a: {{manifest: {OBJECT % 'kube-dns'}}}}}", "is Saltern's"),
        (
            f"addons: {{a: {{manifest: {OBJECT % 'x'}}}, b: {{manifest: {OBJECT % 'x'}}}}}",
            "addons.a too",
        ),
        ("nodes: {m1: {zone: 1}, m2: {zone: '01'}}", "nodes.m1.zone"),
    ],
)
def test_what_no_update_can_roll_out_still_loads_for_a_removal(text, expected):
    [problem] = config.obstacles(loaded(text))
    assert expected in problem


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("api: {extra_args: {service-account-issuer: 'https://a.test'}}", "list that after"),
        (file("api", "encryption-provider-config", "x"), "the key that wrote it"),
        ("api: {extra_args: {authorization-mode: AlwaysAllow}}", "may do anything"),
        ("api: {extra_args: {admission-control-config-file: /etc/a}}", "Put it in api.files"),
        ("kubelet: {extra_args: {anonymous-auth: true}}", "no credentials"),
        ("kubelet: {config: {readOnlyPort: 10255}}", "config.readOnlyPort: with this value, any"),
        ("pools: {a: {kubelet: {config: {readOnlyPort: 1}}}}", "pools.a.kubelet.config.readOnly"),
        ("profile: cis\nkubelet: {config: {makeIPTablesUtilChains: false}}", "CIS 4.2.6"),
        ("kubelet: {extra_args: {cgroup-driver: cgroupfs}}", "disagree on cgroups"),
        ("kubelet: {extra_args: {register-node: false}}", "never becomes a Node"),
        ("kubelet: {extra_args: {rotate-server-certificates: true}}", "does not approve"),
        ("kubelet: {extra_args: {authentication-token-webhook: false}}", "every token"),
        ("kubelet: {config: {somethingFromTheFuture: 1}}", "ignores unknown fields"),
        ("profile: cis\napi: {extra_args: {profiling: null}}", "CIS 1.2.15"),
        ("profile: cis\nscheduler: {extra_args: {bind-address: 0.0.0.0}}", "CIS 1.4.2"),
        ("proxy: {http: 'http://p.test'}", "go direct"),
        ("nodes: {w1: {labels: {rack: 7}}}", "nodes.w1.labels.rack: YAML read a number"),
        ("dex: {connectors: [{type: github, id: g, name: G}], groups: {a: view}}", "`orgs`"),
        ("api: {files: {a: 'salt://a'}}", "not checked without --file-root"),
    ],
)
def test_what_is_unwise_is_a_warning(text, expected):
    given = loaded(text)
    [warning] = config.warnings(given)
    assert (expected in warning, config.obstacles(given)) == (True, [])


def test_a_closed_read_only_port_is_no_warning():
    assert not config.warnings(loaded("kubelet: {config: {readOnlyPort: 0}}"))


def test_only_a_cluster_with_dex_needs_its_port_among_the_node_ports():
    narrow = "api: {extra_args: {service-node-port-range: 20000-22767}}\n"
    assert not config.obstacles(loaded(narrow))
    with pytest.raises(InvalidInput, match="32000 is not a NodePort"):
        loaded(narrow + DEX)


@pytest.mark.parametrize(
    "texts",
    [
        [
            f"nodes: {{s1: {{roles: {it}}}}}"
            for it in ("control-plane", "controlplane", "ControlPlane")
        ],
        [f"nodes: {{w1: {{labels: {it}}}}}" for it in ("{a: b, c: ''}", "[c=, a=b]", "'a=b,c'")],
        [
            f"nodes: {{w1: {{taints: {it}}}}}"
            for it in (
                *("['a=b:NoSchedule']", "[{key: a, value: b, effect: NoSchedule}]"),
                *("{key: a, value: b, effect: NoSchedule}", "{a: 'b:NoSchedule'}"),
            )
        ],
        [
            f"nodes: {{w1: {{taints: {it}}}}}"
            for it in ("a:NoExecute", "{a: NoExecute}", "{key: a, effect: NoExecute}")
        ],
        [
            f"api: {{extra_args: {it}}}"
            for it in (
                "{v: 4, feature-gates: 'A=true,B=false', x: true, y: [a=1, b]}",
                "{v: [4], feature-gates: {B: false, A: true}, x: 'true', y: [a=1, b]}",
                "[--v=4, feature-gates=A=true, feature-gates=B=false, --x, y=a=1, "
                "{name: y, value: b}]",
            )
        ],
        [f"coredns: {{upstreams: {it}}}" for it in ("192.0.2.53", "['192.0.2.53:53']")],
    ],
)
def test_other_tools_spellings_have_one_meaning(texts):
    assert all(loaded(text) == loaded(texts[0]) != cluster() for text in texts)


@pytest.mark.parametrize("number", ["01", "0x1F", "1_0", "1:30", "+1", "0b1", "00"])
@pytest.mark.parametrize(
    "place",
    [
        {"name": "N"},
        {"nodes": {"w1": {"zone": "N"}}},
        {"nodes": {"w1": {"labels": {"a": "N"}}}},
        {"nodes": {"w1": {"labels": {"N": "a"}}}},
        {"nodes": {"N": {"address": "192.0.2.99"}}},
        {"dex": {"client_id": "N"}},
        {"dex": {"groups": {"N": "view"}}},
    ],
    ids=str,
)
def test_check_refuses_a_name_that_yaml_has_respelt(tmp_path, place, number):
    text = yaml.safe_dump({"saltern": merged(lab_pillar(), place)})
    (tmp_path / "a.sls").write_text(re.sub(r"\bN\b", number, text))
    with pytest.raises(
        InvalidInput, match=f"YAML reads {re.escape(number)} as the number .* quotes"
    ):
        pillar_file.read(tmp_path / "a.sls")


def test_check_takes_a_number_whose_spelling_does_not_matter(tmp_path):
    given = {"etcd": {"extra_args": {"quota-backend-bytes": "N"}}, "nodes": {"w1": {"zone": 1}}}
    text = yaml.safe_dump({"saltern": merged(lab_pillar(), given)})
    (tmp_path / "a.sls").write_text(re.sub(r"\bN\b", "8_000", text))
    read = pillar_file.read(tmp_path / "a.sls")
    assert (read.settings["etcd"]["extra_args"], config.warnings(read)) == (
        {"quota-backend-bytes": "8000"},
        [],
    )


def test_a_salt_file_is_its_text_however_it_was_saved(tmp_path, capsys):
    text = "api: {files: {a: 'salt://site/a'}}"
    inline = loaded('api: {files: {a: "é: 1\\n"}}')
    assert loaded(text, {"site/a": "\ufeffé: 1\r\n".encode()}.get) == inline
    [problem] = config.obstacles(loaded(text, {"site/a": "é".encode("utf-16")}.get))
    assert problem == "api.files.a: salt://site/a: is not UTF-8 text. Save it as UTF-8."
    pillar = tmp_path / "a.sls"
    pillar.write_text(yaml.safe_dump({"saltern": merged(lab_pillar(), yaml.safe_load(text))}))
    assert main(["check", str(pillar), "--file-root", str(tmp_path)]) == 1
    assert "salt://site/a: the file server has no such file" in capsys.readouterr().err


def test_addons_keep_the_pillars_order():
    text = f"addons: {{b: {{manifest: {OBJECT % 'b'}}}, a: {{manifest: [{OBJECT % 'a'}]}}}}"
    assert list(loaded(text).settings["addons"]) == ["b", "a"]


@pytest.mark.parametrize(
    "given",
    [
        {"registries": {"r.test": "hunter2"}},
        {"registries": {"r.test": {"password:hunter2": None}}},
        {"registries": {"u:hunter2@r.test": {}}},
        {"registries": {"r.test": {"mirrors": "https://u:hunter2@m.test"}}},
        {"registries": {"r.test": {"ca": pki.new_private_key() + "hunter2"}}},
        {"proxy": {"https": "http://u:hunter2/@p.test"}},
        {"addons": {"a": {"manifest": "a: hunter2: b"}}},
        {"addons": {"a": "hunter2"}},
        {"api": {"files": "hunter2"}},
    ],
    ids=lambda given: str(given)[:50],
)
def test_secrets_are_not_echoed(given):
    with pytest.raises(InvalidInput) as caught:
        cluster(**given)
    assert "hunter2" not in str(caught.value)


def test_any_value_in_any_part_is_refused_or_rendered():
    junk = [
        None,
        True,
        0,
        1.5,
        "",
        "a",
        "a=b",
        "[",
        "salt://a",
        [],
        [None],
        [["a"]],
        {},
        {"a": None},
    ]
    junk += [{"a": {"b": []}}, [{"a": 1}], {1: 2}, b"x"]
    served = {"z": b"authorizers: [{type: Node}, {type: RBAC}]"}
    named = {"authentication-config": "n", "authorization-config": "z"}
    base = merged(
        lab_pillar(),
        {
            **yaml.safe_load(DEX),
            "profile": "cis",
            "nodes": {"m1": {"pool": "p"}},
            "pools": {"p": {}},
            "api": {
                "extra_args": named,
                "files": {"n": {"kind": "A"}, "z": "salt://z"},
                "virtual_ip": "192.0.2.100",
            },
            "scheduler": {"extra_args": {"config": "s"}, "files": {"s": {"kind": "A"}}},
        },
    )
    runtimes = f"containerd/config/plugins/{CRI}/containerd/runtimes"
    places = [
        *(f"pools/p/{it}" for it in ("labels", "taints", "kubelet", "kubelet/config", runtimes)),
        *(f"{runtimes}/{it}" for it in ("a", "runc", "runc/options", "a/runtime_type")),
        *(f"kubelet/config/{it}" for it in ("evictionHard", "evictionSoft", "failSwapOn")),
        *(f"api/files/{it}" for it in ("n", "n/jwt", "n/anonymous", "n/anonymous/conditions")),
        *(f"scheduler/files/s/{it}" for it in ("leaderElection", "clientConnection")),
        *(f"api/extra_args/{it}" for it in (*named, "service-account-issuer", "audit-log-maxage")),
        *(f"registries/r.test/{it}" for it in ("mirrors", "ca", "username")),
        *("addons/a", "addons/a/manifest", "coredns/zones/a.test", "etcd/extra_args/logger"),
        *("flannel/extra_args/v", "nodes/m1/taints", "nodes/m1/labels"),
    ]
    keyring, rendered = pki.Keyring.create("lab", datetime.now(timezone.utc), 1), 0
    for place, value in itertools.product(places, junk):
        for part in reversed(place.split("/")):
            value = {part: value}
        try:
            given = config.load(merged(base, value), served.get)
        except InvalidInput:
            continue
        config.warnings(given)
        if not config.obstacles(given):
            node, machine = given.nodes["m1"], Machine("Debian", "amd64", 1500, "/etc/resolv.conf")
            context = RenderContext(given, "id", node, machine, Topology((), (), 1500, ()), keyring)
            for component in components.ALL.values():
                component.spec(context)
                assert not component.lease or component.lease(given.settings)
            rendered += 1
    assert 100 < rendered < len(places) * len(junk) / 2
