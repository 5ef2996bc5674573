{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('gate-etcd') %}

etcd takes a write:
  saltern_etcd.writable:
    - name: {{ node.components.etcd.url | tojson }}
{{ component.deadline(node) }}
