{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('rewrite-secrets') %}

Every Secret is written again:
  saltern_rotation.secrets_rewritten:
{{ component.deadline(node) }}
