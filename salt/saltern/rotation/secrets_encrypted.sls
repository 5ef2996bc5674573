{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('verify-secrets') %}

Every Secret in etcd has the new key:
  saltern_rotation.secrets_encrypted:
    - name: {{ node.components.etcd.url | tojson }}
    - key_name: {{ node.step.key_name | tojson }}
{{ component.deadline(node) }}
