import base64
import json
import re

import jsonschema
import pytest
import yaml
from cryptography.hazmat.primitives import serialization as encoding
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from saltern.common import tree
from saltern.common.errors import InvalidInput, Refused, SalternError
from saltern.reports import user_data
from saltern_lab import artifacts, layout
from tests.support.clusters import cluster
from tests.support.world import bootstrapped

OPTIONS = {"interface": "0.0.0.0", "ret_port": 4506, "transport": "zeromq", "pki_dir": "/pki"}
FINGERPRINT = ":".join(["12"] * 32)  # YAML would read this, unquoted, as a number in base 60
MINION = "/etc/salt/minion.d/saltern.conf"
SIGNER = "-----BEGIN PGP PUBLIC KEY BLOCK-----\n\nmQGN\n=abcd\n-----END PGP PUBLIC KEY BLOCK-----\n"
PRIVATE = ed25519.Ed25519PrivateKey.generate()


def public(private):
    form = (encoding.Encoding.OpenSSH, encoding.PublicFormat.OpenSSH)
    return private.public_key().public_bytes(*form).decode()


def pem(form):
    return PRIVATE.private_bytes(encoding.Encoding.PEM, form, encoding.NoEncryption()).decode()


KEY = public(PRIVATE)
SUBNET = {"interface": "ens3", "gateway": "192.0.2.1", "nameservers": "192.0.2.3, 192.0.2.2"}
EVERYTHING = {
    "master": "salt.example.com",
    "ssh_keys": [f"{KEY} ops"],
    "journal_size": "500 MiB",
    "salt_repository": "https://apt.example.com/salt stable main",
    "salt_repository_key": SIGNER,
    "salt_version": 3006,
    "subnets": {"192.0.2.0/24": {**SUBNET, "search": "example.com"}},
}
IPV6 = {
    "nodes": {name: {"address": f"2001:db8::{i}"} for i, name in enumerate(cluster().nodes, 1)},
    "kubernetes": {"pod_cidr": "fd00:1::/56", "node_prefix": 64, "service_cidr": "fd00:2::/112"},
    "user_data": {
        "master": "2001:db8::99",
        "subnets": {"2001:db8::/64": {"interface": "eth0", "gateway": "fe80::1"}},
    },
}


def master(addresses=("192.0.2.10",), fingerprint=FINGERPRINT, **options):
    return user_data.MasterIdentity({**OPTIONS, **options}, fingerprint, addresses)


def render(node="w1", part="user-data", on=None, **pillar):
    return yaml.safe_load(user_data.render(cluster(**pillar), node, part, on or master()))


def files(document):
    return {file["path"]: file["content"] for file in document["write_files"]}


def minion(**arguments):
    return yaml.safe_load(files(render(**arguments))[MINION])


def schema(suite, name):
    """From Debian's package, which is unpacked and never installed."""
    unpacked = artifacts.debian_packages(suite, "cloud-init")
    directory = unpacked / "usr/lib/python3/dist-packages/cloudinit/config/schemas"
    return json.loads((directory / f"schema-{name}.json").read_text())


def violations(rules, document):
    return [error.message for error in jsonschema.Draft4Validator(rules).iter_errors(document)]


@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
@pytest.mark.parametrize(
    "pillar",
    [{}, {"user_data": EVERYTHING}, IPV6, {"nodes": {"w1": {"node_name": "w1.example.com"}}}],
    ids=["defaults", "everything", "ipv6", "fqdn"],
)
def test_the_cloud_config_fits_cloud_inits_schema(suite, pillar):
    rules, document = schema(suite, "cloud-config-v1"), render(**pillar)
    assert violations(rules, document) == []
    # The older schema lets unknown keys pass.
    known = {key for module in rules["$defs"].values() for key in module.get("properties", ())}
    assert set(document) <= known
    assert violations(rules, {**document, "write_files": [{"pth": "/a"}]})


@pytest.mark.parametrize("pillar", [{"user_data": EVERYTHING}, IPV6], ids=["ipv4", "ipv6"])
def test_the_network_config_fits_cloud_inits_schema(pillar):
    rules, document = schema("trixie", "network-config-v2"), render(part="network", **pillar)
    assert violations(rules, document) == []
    assert violations(rules, {**document, "ethernets": {"eth0": {"addresses": 1}}})


def test_what_a_host_gets():
    text = user_data.render(cluster(user_data=EVERYTHING), "w1", "user-data", master(ret_port=4606))
    assert text.startswith("#cloud-config\n")
    document = yaml.safe_load(text)
    assert (document["hostname"], document["ssh_authorized_keys"]) == ("w1", [f"{KEY} ops"])
    assert document["packages"] == ["salt-minion"]
    written = files(document)
    assert yaml.safe_load(written.pop(MINION)) == {
        "id": "w1",
        "master": "salt.example.com",
        "master_port": 4606,
        "master_finger": FINGERPRINT,
        "transport": "zeromq",
    }
    assert written == {
        "/etc/systemd/journald.conf.d/saltern.conf": "[Journal]\nSystemMaxUse=500M\n",
        "/etc/apt/keyrings/saltern-salt.asc": SIGNER,
        "/etc/apt/sources.list.d/saltern-salt.list": (
            "deb [signed-by=/etc/apt/keyrings/saltern-salt.asc] "
            "https://apt.example.com/salt stable main\n"
        ),
        "/etc/apt/preferences.d/saltern-salt": (
            "Package: salt-*\nPin: version /^3006([^0-9]|$)/\nPin-Priority: 900\n"
        ),
    }


def test_the_hostname_is_the_node_name_and_the_minion_keeps_its_id():
    nodes = {"Web_1": {"address": "192.0.2.40", "node_name": "web1.example.com"}}
    document = render("Web_1", nodes=nodes)
    assert (document["hostname"], document["fqdn"]) == ("web1", "web1.example.com")
    assert minion(node="Web_1", nodes=nodes)["id"] == "Web_1"


@pytest.mark.parametrize("name", ["off", "007", "1.30", "null", "2026-01-01", 101])
def test_a_name_stays_text(name):
    nodes = {name: {"address": "192.0.2.40"}}
    document = render(name, nodes=nodes)
    assert document.get("fqdn", document["hostname"]) == str(name)
    assert minion(node=name, nodes=nodes)["id"] == str(name)


def test_a_keys_comment_stays_text():
    line = f"""{KEY} Zoë: "a" 'b' #c $(id) {{{{ x }}}} %i \\n {"long " * 40}*e"""
    text = user_data.render(cluster(user_data={"ssh_keys": line}), "w1", "user-data", master())
    assert yaml.safe_load(text)["ssh_authorized_keys"] == [line]
    assert text.isascii()


def test_it_holds_none_of_the_pillars_secrets():
    dex = {"connectors": [{"type": "ldap", "id": "a", "name": "a", "config": {"bindPW": "s3cret"}}]}
    assert render("m1", dex=dex) == render("m1")


def test_the_masters_address():
    assert minion(on=master(["198.51.100.7", "192.0.2.12"]))["master"] == "192.0.2.12"
    assert minion(on=master(interface="198.51.100.7"))["master"] == "198.51.100.7"
    with pytest.raises(Refused, match=r"set user_data\.master"):
        render(on=master(["198.51.100.7"], interface="127.0.0.1"))


@pytest.mark.parametrize(
    ("address", "ipv6"), [("2001:db8::99", True), ("salt.test", True), ("192.0.2.9", None)]
)
def test_a_minion_uses_ipv6_when_its_master_may_need_it(address, ipv6):
    assert minion(**{**IPV6, "user_data": {"master": address}}).get("ipv6") is ipv6


def test_a_master_cluster_shows_its_shared_key():
    assert user_data.key_file(OPTIONS) == "/pki/master.pub"
    shared = {**OPTIONS, "cluster_id": "a", "cluster_pki_dir": "/shared"}
    assert user_data.key_file(shared) == "/shared/cluster.pub"


def test_the_network_config_is_of_the_narrowest_subnet():
    subnets = {"192.0.2.0/24": SUBNET, "192.0.2.16/28": {"interface": "eth1"}}
    static = {"dhcp4": False, "dhcp6": False}
    assert render("m1", "network", user_data={"subnets": subnets}) == {
        "version": 2,
        "ethernets": {
            "ens3": {
                **static,
                "addresses": ["192.0.2.11/24"],
                "routes": [{"to": "0.0.0.0/0", "via": "192.0.2.1"}],
                "nameservers": {"addresses": ["192.0.2.3", "192.0.2.2"]},
            }
        },
    }
    narrow = render("w1", "network", user_data={"subnets": subnets})
    assert narrow["ethernets"] == {"eth1": {**static, "addresses": ["192.0.2.21/28"]}}
    routes = render(part="network", **IPV6)["ethernets"]["eth0"]["routes"]
    assert routes == [{"to": "::/0", "via": "fe80::1"}]


def on_subnet(cidr, **fields):
    return {"part": "network", "user_data": {"subnets": {cidr: {"interface": "eth0", **fields}}}}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"node": None}, "Name the node"),
        ({"node": False}, "as false. Quote it"),
        ({"node": 7, "nodes": {"007": {"address": "192.0.2.40"}}}, "as 7. Quote it"),
        ({"node": "w*"}, r"no node 'w\*'"),
        ({"node": "admn"}, "Did you mean 'admin'"),
        ({"part": "netwrk"}, "part: 'netwrk'.*Did you mean 'network'"),
        ({"on": master(fingerprint="")}, "no public key at /pki/master.pub"),
        (on_subnet("2001:db8::/64"), "no subnet.*w1's address, 192.0.2.21"),
        (on_subnet("192.0.2.0/24", gateway="192.0.2.21"), "is the gateway"),
        ({**on_subnet("192.0.2.16/28"), "node": "s1"}, "broadcast address of 192.0.2.16/28"),
    ],
)
def test_refusals(arguments, expected):
    with pytest.raises(SalternError, match=expected):
        render(**arguments)


def problems(settings):
    with pytest.raises(InvalidInput) as caught:
        cluster(user_data=settings)
    return caught.value.problems


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"master": "salt:4506"}, "master: 'salt:4506'.*no scheme or port"),
        ({"journal_size": 500}, "journal_size: 500 .*such as 500M"),
        ({"journal_size": "4K"}, "journal_size: '4K'.*at least 16M"),
        ({"journal_size": "1G\nStorage=none"}, r"journal_size: '1G\\nStorage=none'"),
        ({"ssh_key": []}, "ssh_key: .*Did you mean 'ssh_keys'"),
        ({"ssh_keys": ["~/.ssh/id.pub"]}, r"ssh_keys\[0\]: '~/.ssh/id.pub'.*whole line"),
        ({"ssh_keys": [KEY, KEY[:-4]]}, r"ssh_keys\[1\]: .*cut short"),
        ({"ssh_keys": [KEY.replace("ssh-ed25519", "ssh-rsa")]}, r"ssh_keys\[0\]: .*damaged"),
        ({"ssh_keys": [f"{KEY}\n{KEY}"]}, r"ssh_keys\[0\]: .*second line"),
        ({"ssh_keys": [{f"{KEY} note": "x"}]}, r"ssh_keys\[0\]: a mapping.*in quotes"),
        ({"salt_version": 3006.10}, "salt_version: .*3006.1.*quotes"),
        ({"salt_version": "latest"}, "salt_version: 'latest'.*'3006'"),
        ({"salt_repository": "https://a.test stable main"}, "salt_repository_key: is required"),
        ({"salt_repository_key": SIGNER}, "salt_repository: is required"),
        ({**EVERYTHING, "salt_repository": "https://a.test"}, "salt_repository: .*URL SUITE"),
        ({**EVERYTHING, "salt_repository_key": "ABCD1234"}, "salt_repository_key: .*--armor"),
        ({"subnets": {"192.0.2.5/24": SUBNET}}, "subnets: .*Did you mean '192.0.2.0/24'"),
        ({"subnets": {"192.0.2.0/24": None}}, r"subnets.192.0.2.0/24.interface: is required"),
        ({"subnets": {"192.0.3.0/24": SUBNET}}, "subnets.*gateway: 192.0.2.1 is outside"),
        ({"subnets": {"192.0.2.0/24": {**SUBNET, "gatway": 1}}}, "subnets.*mean 'gateway'"),
    ],
)
def test_a_mistake_is_reported_once_and_by_name(settings, expected):
    (problem,) = problems(settings)
    assert re.match(rf"user_data\.{expected}", problem)


@pytest.mark.parametrize("form", [encoding.PrivateFormat.OpenSSH, encoding.PrivateFormat.PKCS8])
def test_a_private_key_is_refused_and_not_shown(form):
    whole = pem(form)
    body = whole.splitlines()[1:-1]
    for given in (whole, [whole], whole.splitlines(), [f"{KEY} {' '.join(whole.split())}"]):
        (problem,) = problems({"ssh_keys": given})
        assert re.fullmatch(
            r"user_data.ssh_keys: holds a private key.*\.pub file instead.", problem
        )
    for given in (whole, body, "".join(body), [[whole]], {whole: 1}, [f"ssh-rsa {body[0]}"]):
        for key in ("ssh_keys", "salt_repository_key"):
            said = str(problems({key: given}))
            assert not [line for line in body if line[:16] in said]


def test_a_repositorys_password_is_refused_and_not_shown():
    (problem,) = problems({**EVERYTHING, "salt_repository": "https://u:s3cret@a.test stable main"})
    assert "credentials" in problem
    assert "s3cret" not in problem


def test_keys_of_each_kind_as_a_list_or_as_an_authorized_keys_file():
    token = b"sk-ssh-ed25519@openssh.com"
    fields = b"".join(len(it).to_bytes(4, "big") + it for it in (token, bytes(32), b"ssh:"))
    keys = [
        KEY,
        public(rsa.generate_private_key(65537, 2048)),
        public(ec.generate_private_key(ec.SECP384R1())),
        f"{token.decode()} {base64.b64encode(fields).decode()}",
    ]
    for given in ([*keys, f"{KEY}\n"], "# ours\r\n\r\n" + "\r\n".join(keys)):
        assert render(user_data={"ssh_keys": given})["ssh_authorized_keys"] == keys


def test_its_settings_are_not_recorded_sent_or_pending(tmp_path):
    world = bootstrapped(tmp_path, user_data=EVERYTHING)
    kept = [*(host.everything() for host in world.fleet.hosts.values()), *world.on_disk().values()]
    assert "1.33.4" in str(kept)
    assert not re.search("user_data|salt.example.com", str(kept))
    world.edit(user_data={"journal_size": "2G"})
    assert world.flow("update").preview().steps == []
    assert world.run("update").changed == []


def test_the_manuals_example():
    page = (tree.root() / "docs/nodes.md").read_text()
    pillar = yaml.safe_load(re.search("(?s)blank host.*?```yaml(.*?)```", page)[1])["saltern"]
    assert minion(node="w3", **pillar)["master"] == "salt.example.com"
    assert render("w3", "network", **pillar)["ethernets"]["ens3"]["addresses"] == ["192.0.2.23/24"]


def test_a_dual_stack_host_gets_both_addresses_and_both_routes():
    subnets = {**EVERYTHING["subnets"], **IPV6["user_data"]["subnets"]}
    subnets = {cidr: {**own, "interface": "eth0"} for cidr, own in subnets.items()}
    pillar = {**layout.cluster(layout.IPV4, layout.IPV6), "user_data": {"subnets": subnets}}
    link = render("m1", "network", **pillar)["ethernets"]["eth0"]
    assert link["addresses"] == ["192.0.2.11/24", "2001:db8::11/64"]
    assert [route["to"] for route in link["routes"]] == ["0.0.0.0/0", "::/0"]
