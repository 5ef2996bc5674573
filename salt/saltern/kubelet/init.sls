{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('kubelet', optional=true) %}

{{ component.daemon(node, 'kubelet', tls=false, successes=10, last=true) }}
