{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('verify-api', optional=true) %}
{% set admin = node.components.admin %}

The API is ready, as its users reach it:
  wait_for.http:
    - name: {{ (admin.api.url ~ '/readyz') | tojson }}
    - connect_to: {{ admin.api.connect_to | tojson }}
    - ca_bundle: {{ admin.authority }}
    - cert: {{ admin.folder }}/client.crt
    - key: {{ admin.folder }}/client.key
{{ component.deadline(node) }}
