{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('controller_manager', optional=true) %}

{{ component.daemon(node, 'controller_manager', successes=4, last=true) }}
