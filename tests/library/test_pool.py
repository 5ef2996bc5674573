from tests.support.world import bootstrapped


def test_a_loaded_record_is_unchanged_and_keeps_one_copy_of_what_workers_share(tmp_path):
    store = bootstrapped(tmp_path).store
    record = store.load()
    assert record.assignments == {name: store.assignments(name) for name in record.state.nodes}
    w1, w2 = record.assigned("w1"), record.assigned("w2")
    assert w1["haproxy"].spec is w2["haproxy"].spec
    assert w1["kubelet"].spec != w2["kubelet"].spec
    authority = "/etc/saltern/kubelet/ca.crt"
    assert w1["kubelet"].spec.files[authority] is w2["kubelet"].spec.files[authority]


def test_observed_hosts_share_what_repeats_and_keep_their_own_facts(tmp_path):
    world = bootstrapped(tmp_path)
    world.fleet.hosts["w2"].facts["swap"] = True
    hosts = world.master().look(world.pillar, lambda state: state.nodes).hosts
    w1, w2 = hosts["w1"], hosts["w2"]
    assert (w1.swap, w2.swap) == (False, True)
    for name, host in hosts.items():
        stamps = {component: stamp["revision"] for component, stamp in host.stamps.items()}
        assert (host.hostname, stamps) == (name, world.fleet.hosts[name].stamps)
    assert w1.disks is w2.disks
    assert w1.stamps["host"]["drifted"] is w2.stamps["host"]["drifted"]
