{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('apiserver', optional=true) %}

No Secret needs a key that goes:
  saltern_rotation.no_key_lost:
    - name: apiserver
{{ component.deadline(node) }}

{# A replacement starts all of its daemons in one job, and the other API servers serve them. #}
{{ component.daemon(node, 'apiserver', last='kubelet' in node.step.get('actions', [])) }}
