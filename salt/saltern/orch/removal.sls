# Remove a node, and hand its roles to a replacement. The order comes from the plan.
{%- import_yaml 'saltern/orch/common.yaml' as common %}

Remove a node:
  saltern_flow.run:
    - name: removal
    - actions:
        snapshot: saltern.etcd.snapshot
        etcd-add-learner: saltern.etcd.learner
        etcd-promote: saltern.etcd.voter
        etcd-move-leader: saltern.etcd.leader
        etcd-remove: saltern.etcd.removed
        power-off: saltern.host.off
        verify-gone: saltern.admin.server_gone
        <<: {{ common | tojson }}
