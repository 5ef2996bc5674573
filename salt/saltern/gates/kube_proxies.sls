{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('gate-kube-proxies') %}

kube-proxy is tried:
  saltern_gate.kube_proxies:
    - nodes: {{ node.step.nodes | tojson }}
    - image: {{ node.step.image | tojson }}
{{ component.deadline(node) }}
