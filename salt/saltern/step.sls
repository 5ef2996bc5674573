{# The running step's actions that are one state each. plan/actions.py names the states. #}
{% for id, function, arguments in salt['saltern_step.states']() %}

{{ id | tojson }}:
  {{ function }}:
{% for name, value in arguments %}
    - {{ name }}: {{ value | tojson }}
{% endfor %}
    - failhard: true
{% endfor %}
