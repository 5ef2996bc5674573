{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('etcd-defragment') %}

This member is defragmented:
  saltern_etcd.defragmented:
    - name: {{ node.components.etcd.url | tojson }}
    - programs: {{ node.step.programs | tojson }}
{{ component.deadline(node) }}
