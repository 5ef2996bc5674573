{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('stop') %}

{% for unit in node.step.units %}
{{ component.stopped(unit) }}
{% endfor %}
