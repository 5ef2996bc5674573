{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']() %}
{% set admin = node.components.admin %}

{{ component.files(admin) }}
{{ component.stamp(node, admin) }}
