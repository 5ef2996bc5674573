{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('delete-node') %}

The Node is deleted:
  saltern_kube.node_absent:
    - name: {{ node.step.node | tojson }}
    - address: {{ node.step.address | tojson }}
    - only_if_dead: {{ node.step.only_if_dead }}
{{ component.deadline(node) }}
