{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('verify-pods') %}

A Job reaches a Deployment on another node, its Service and the API:
  saltern_kube.pod_network_works:
    - nodes: {{ node.step.nodes | tojson }}
    - also: {{ node.step.newcomers | tojson }}
    - image: {{ node.step.image | tojson }}
    - dns_domain: {{ node.step.dns_domain | tojson }}
{{ component.deadline(node) }}
