{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('admin', optional=true) %}
{% set admin = node.components.admin %}

{{ component.files(admin) }}
{{ component.stamp(node, admin) }}
