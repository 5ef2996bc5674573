{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('ready') %}

The nodes are Ready:
  saltern_kube.ready:
    - nodes: {{ node.step.nodes | tojson }}
{{ component.deadline(node) }}
