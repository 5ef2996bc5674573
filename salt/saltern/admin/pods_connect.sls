{%- import 'saltern/component.jinja' as component %}
{%- set node = salt['saltern_host.assignment']('verify-pods') %}

A Pod resolves a Service and reaches a Pod on another node:
  saltern_kube.pod_network_works:
    - nodes: {{ node.step.nodes | tojson }}
    - also: {{ node.step.newcomers | tojson }}
    - image: {{ node.step.image | tojson }}
    - dns_domain: {{ node.step.dns_domain | tojson }}
{{- component.deadline(node) }}
