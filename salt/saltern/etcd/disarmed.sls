{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('etcd-disarm') %}

etcd has no NOSPACE alarm:
  saltern_etcd.disarmed:
    - name: {{ node.components.etcd.url | tojson }}
    - quota: {{ node.step.quota }}
{{ component.deadline(node) }}
