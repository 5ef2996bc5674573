{%- set node = salt['saltern_host.assignment']('clean') %}

include:
{%- for name in node.step.components %}
  - saltern.{{ name }}.absent
{%- endfor %}
