# Build a cluster, or add the pillar's new nodes to it. The order comes from the plan.
{%- import_yaml 'saltern/orch/common.yaml' as common %}

Bootstrap the cluster:
  saltern_flow.run:
    - name: bootstrap
    - actions:
        snapshot: saltern.etcd.snapshot
        etcd-add-learner: saltern.etcd.learner
        etcd-promote: saltern.etcd.voter
        etcd-remove: saltern.etcd.removed
        <<: {{ common | tojson }}
