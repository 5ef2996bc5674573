{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('clean') %}

{{ component.absent(node, 'admin', ['/usr/local/bin/kubectl']) }}
