{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('keepalived', optional=true) %}
{% set keepalived = node.components.keepalived %}

{{ component.files(keepalived) }}
{{ component.service(keepalived, reload=true) }}

keepalived is healthy:
  wait_for.service:
    - name: {{ keepalived.unit }}
    - successes: 2
{{ component.deadline(node) }}

{{ component.stamp(node, keepalived) }}
