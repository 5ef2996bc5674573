{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('uncordon') %}

The nodes take Pods again:
  saltern_kube.uncordoned:
    - nodes: {{ node.step.nodes | tojson }}
{{ component.deadline(node) }}
