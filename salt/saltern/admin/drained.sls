{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('drain') %}

The nodes are drained:
  saltern_kube.drained:
    - nodes: {{ node.step.nodes | tojson }}
    - evict_bare_pods: {{ node.step.evict_bare_pods }}
{{ component.deadline(node) }}
