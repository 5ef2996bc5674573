{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('gate-leaders') %}

{% for name, lease in node.step.leases.items() %}

The new {{ name }} is tried:
  saltern_gate.{{ name }}:
    - name: {{ node.step.hostname | tojson }}
    - lease: {{ lease | tojson }}
    - node: {{ node.step.node | tojson }}
    - image: {{ node.step.image | tojson }}
{{ component.deadline(node) }}
{% endfor %}
