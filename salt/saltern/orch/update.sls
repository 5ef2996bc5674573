# Bring the nodes to what the pillar says. The order comes from the plan.
{%- import_yaml 'saltern/orch/common.yaml' as common %}

Update the cluster:
  saltern_flow.run:
    - name: update
    - actions:
        snapshot: saltern.etcd.snapshot
        gate-etcd: saltern.gates.etcd
        gate-apiserver: saltern.gates.apiserver
        yield-leases: saltern.gates.leases_yielded
        gate-leaders: saltern.gates.leaders
        gate-kubelets: saltern.gates.kubelets
        gate-kube-proxies: saltern.gates.kube_proxies
        stamp: saltern.stamped
        reboot: saltern.host.rebooted
        <<: {{ common | tojson }}
