{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('verify-volumes') %}

Every Pod here has the new CA and a new token:
  saltern_rotation.volumes_current:
    - key_id: {{ node.step.key_id | tojson }}
    - ca: {{ node.step.ca | tojson }}
{{ component.deadline(node) }}
