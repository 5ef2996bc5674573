{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('flannel-network') %}

flannel's network is in etcd:
  cmd.run:
    - name: /usr/local/bin/etcdctl put /coreos.com/network/config
    - stdin: {{ node.step.network | tojson | tojson }}
{{ component.deadline(node) }}
