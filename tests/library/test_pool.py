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
