{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']() %}

{{ component.daemon(node, 'kube_proxy', tls=false, successes=4) }}
