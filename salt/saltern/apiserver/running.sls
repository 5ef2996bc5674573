{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']() %}

No Secret needs a key that goes:
  saltern_rotation.no_key_lost:
    - name: apiserver
{{ component.deadline(node) }}

{{ component.daemon(node, 'apiserver') }}
