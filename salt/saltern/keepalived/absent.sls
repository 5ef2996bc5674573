{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('clean') %}

{{ component.daemon_absent(node, 'keepalived', 'saltern-keepalived') }}
