{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('restore-swap') %}

{# Somebody may have started it again since it was stopped. #}
{{ component.stopped('etcd') }}

The old data is set aside, and the new is in its place:
  saltern_etcd.swapped:
    - name: {{ node.step.directory }}
