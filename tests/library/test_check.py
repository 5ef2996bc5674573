import socket

import pytest
import yaml

from saltern_cli import pillar_file
from saltern_cli.main import main
from tests.support.clusters import cluster, lab_pillar

LAB = yaml.safe_dump({"saltern": lab_pillar()})
BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


def test_a_valid_file_is_summarised(tmp_path, capsys):
    (tmp_path / "a.sls").write_text(LAB.replace("3.5.16", "3.4.23"))
    assert main(["check", str(tmp_path / "a.sls")]) == 0
    out = capsys.readouterr().out
    assert "m1     192.0.2.11  a     control-plane, etcd\n" in out
    assert "Warning: etcd.version" in out


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + LAB.replace("\n", "\r\n"),
        "#!yaml\n# {{ not jinja }}\n" + LAB,
        "include: [lab, a]\n",
        "{% import_yaml 'lab.sls' as lab %}saltern: {{ lab.saltern | json }}",
        LAB.replace("1.33.4", "{{ salt['pillar.get']('v', '1.33.4') }}"),
    ],
    ids=["windows", "shebang", "include", "import", "lookup"],
)
def test_ways_of_writing_one_cluster(tmp_path, text):
    (tmp_path / "lab.sls").write_text(LAB)
    (tmp_path / "a.sls").write_bytes(text.encode())
    assert pillar_file.read(tmp_path / "a.sls") == cluster()


BAD = {
    "no top-level `saltern:`": b"",
    "not a YAML mapping": b"- hunter2",
    "line 2: the key 'a' is given twice": b"a: hunter2\na: 2",
    "line 2: is indented with a tab": b"a:\n\tb: hunter2",
    "line 1: is not valid YAML": b"a: hunter2: b",
    "line 1: holds a no-break": "a:\u00a0b\nc: hunter2".encode(),
    "Markdown fence": b"```yaml\na: hunter2",
    "1024 MiB": b"{% set n = 2**31 %}{{ 'a' * n }}",
    "unknown alias or tag": b"a: !hunter2 x",
    "YAML cannot read": b"a: !!int hunter2",
    "control character": b"a: hunter2\x07",
    "UTF-16": LAB.encode("utf-16"),
    "line 2: is not UTF-8": b"a:\n# \xe9",
    "line 2: Jinja variable 'b' is undefined": b"a: hunter2\nb: {{ b }}",
    "test.ping runs only on a Salt master": b"a: {{ salt.test.ping() }}",
    "cannot run offline": b"#!py\n",
    "32 levels": b"[" * 100_000,
    "500,000": BOMB.encode(),
    "its own anchor": b"a: &a {<<: *a}",
    "4 MiB": b"#" * (4 * 2**20 + 1),
}


@pytest.mark.parametrize("expected", BAD)
def test_a_bad_file_is_explained_without_quoting_it(tmp_path, capsys, expected):
    (tmp_path / "a.sls").write_bytes(BAD[expected])
    assert main(["check", str(tmp_path / "a.sls")]) == 1
    error = capsys.readouterr().err
    assert expected in error
    assert "hunter2" not in error


def test_a_missing_file_fails_and_a_missing_argument_is_a_wrong_call(tmp_path):
    assert main(["check", str(tmp_path / "absent")]) == 1
    with pytest.raises(SystemExit, match="2"):
        main(["check"])


def test_a_template_cannot_use_the_network(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        (tmp_path / "a.sls").write_text(
            "a: {{ '127.0.0.1' | dns_check(PORT) }}".replace("PORT", str(port))
        )
        assert main(["check", str(tmp_path / "a.sls")]) == 1
    assert "uses the network" in capsys.readouterr().err


def test_a_cluster_with_no_node_for_dns_is_refused(tmp_path, capsys):
    pillar = lab_pillar()
    for node in pillar["nodes"].values():
        if "worker" in node.get("roles", ()) or "control-plane" in node.get("roles", ()):
            node["taints"] = ["gpu=true:NoSchedule"]
    (tmp_path / "a.sls").write_text(yaml.safe_dump({"saltern": pillar}))
    assert main(["check", str(tmp_path / "a.sls")]) == 1
    assert "DNS would run nowhere" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    ["include: [lab]", "{% import_yaml 'lab.sls' as lab %}saltern: {{ lab.saltern | json }}"],
)
def test_a_file_in_a_subdirectory_reaches_the_root(tmp_path, capsys, text):
    (tmp_path / "lab.sls").write_text(LAB)
    (file := tmp_path / "k8s" / "prod.sls").parent.mkdir()
    file.write_text(text)
    assert main(["check", str(file)]) == 1
    assert main(["check", str(file), "--root", str(tmp_path)]) == 0
    assert main(["check", str(file), "--root", str(tmp_path / "none")]) == 1
    assert "is not a directory" in capsys.readouterr().err
