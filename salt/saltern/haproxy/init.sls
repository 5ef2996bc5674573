{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('haproxy', optional=true) %}

{{ component.daemon(node, 'haproxy', reload=true) }}
