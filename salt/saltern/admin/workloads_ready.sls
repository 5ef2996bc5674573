{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('workloads-ready') %}

What was drained is ready again:
  saltern_kube.workloads_ready:
    - nodes: {{ node.step.nodes | tojson }}
    - wait: {{ node.step.wait }}
{{ component.deadline(node) }}
