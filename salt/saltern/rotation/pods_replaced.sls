{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('replace-pods') %}

The Pods that a drain leaves are replaced:
  saltern_rotation.pods_replaced:
    - nodes: {{ node.step.nodes | tojson }}
{{ component.deadline(node) }}
