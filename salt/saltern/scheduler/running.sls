{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']() %}

{{ component.daemon(node, 'scheduler', successes=4) }}
