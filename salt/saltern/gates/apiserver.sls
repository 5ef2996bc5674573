{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('gate-apiserver') %}

The API server is tried:
  saltern_gate.api_server:
    - name: {{ node.step.server | tojson }}
    - peer: {{ node.step.peer | tojson }}
    - image: {{ node.step.image | tojson }}
{{ component.deadline(node) }}
