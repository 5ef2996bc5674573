{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('kube_proxy', optional=true) %}

{{ component.daemon(node, 'kube_proxy', tls=false, successes=4, last=true) }}
