{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('scheduler', optional=true) %}

{{ component.daemon(node, 'scheduler', successes=4, last=true) }}
