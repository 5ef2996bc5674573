{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('publish-keys') %}

The cluster hands out the CAs and tokens that the API servers now take:
  saltern_rotation.published:
    - key_id: {{ node.step.key_id | tojson }}
{{ component.deadline(node) }}
