{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('restore-halt') %}

{% for unit in node.step.units %}
{{ component.stopped(unit) }}
{% endfor %}
{% for name in node.step.stamps %}

{{ name }} is due to start afresh:
  file.absent:
    - name: {{ node.paths.stamps }}/{{ name }}
    - failhard: true
{% endfor %}
