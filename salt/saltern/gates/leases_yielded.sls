{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('yield-leases') %}

{% for name, lease in node.step.leases.items() %}

{{ node.components[name].unit }} makes way:
  saltern_gate.lease_yielded:
    - name: {{ name }}
    - unit: {{ node.components[name].unit }}
    - lease: {{ lease | tojson }}
    - to: {{ node.step.to | tojson }}
{{ component.deadline(node) }}
{% endfor %}
