# Defragment etcd's members in turn, and disarm NOSPACE. The order comes from the plan.
{%- import_yaml 'saltern/orch/common.yaml' as common %}

Defragment etcd:
  saltern_flow.run:
    - name: defrag
    - actions:
        etcd-defragment: saltern.etcd.defragmented
        <<: {{ common | tojson }}
