{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('register') %}

The nodes have registered, with their labels and taints:
  saltern_kube.registered:
    - nodes: {{ node.step.labels_and_taints | tojson }}
{{ component.deadline(node) }}
