{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('gate-kubelets') %}

The kubelets are tried:
  saltern_gate.kubelets:
    - before: {{ node.step.before | tojson }}
    - image: {{ node.step.image | tojson }}
{{ component.deadline(node) }}
