# Bring the nodes to what the pillar says. The order comes from the plan.
{%- import_yaml 'saltern/orch/common.yaml' as common %}

Update the cluster:
  saltern_flow.run:
    - name: update
    - actions:
        snapshot: saltern.etcd.snapshot
        reboot: saltern.host.rebooted
        <<: {{ common | tojson }}
