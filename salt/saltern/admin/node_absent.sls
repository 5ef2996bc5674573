{%- import 'saltern/component.jinja' as component %}
{%- set node = salt['saltern_host.assignment']('delete-node') %}

The Node is deleted:
  saltern_kube.node_absent:
    - name: {{ node.step.node | tojson }}
{{- component.deadline(node) }}
