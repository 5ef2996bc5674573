{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('end-pods') %}

This host has no Node, or is leaving:
  saltern_host.unused:
    - name: {{ node.name | tojson }}
    - cluster_id: {{ node.step.cluster_id | tojson }}
    - node: {{ node.step.kube_node | tojson }}
    - order: 1
{{ component.deadline(node) }}

{{ component.stopped('kubelet') }}

No Pod is left:
  saltern_host.pods_absent:
{{ component.deadline(node) }}
{% for path in ['/var/lib/cni', '/run/flannel'] %}

{{ path }} no longer holds the old subnet:
  file.absent:
    - name: {{ path }}
    - failhard: true
{% endfor %}
