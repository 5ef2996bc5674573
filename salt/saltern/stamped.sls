{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('stamp') %}

{% for name in node.step.passed[node.name] %}
{{ component.stamped(node.components[name]) }}
{% endfor %}
