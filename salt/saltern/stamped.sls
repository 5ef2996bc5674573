{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('stamp') %}

{% for name in node.step.passed %}
{{ component.stamped(node.components[name]) }}
{% endfor %}
