# Start etcd again from a snapshot, or bring back only the record. The order comes from the plan.
{%- import_yaml 'saltern/orch/common.yaml' as common %}

Restore the cluster:
  saltern_flow.run:
    - name: restore
    - actions:
        restore-receive: saltern.etcd.received
        restore-unpack: saltern.etcd.unpacked
        restore-halt: saltern.halted
        restore-swap: saltern.etcd.swapped
        <<: {{ common | tojson }}
