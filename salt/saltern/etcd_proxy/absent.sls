{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('clean') %}

{{ component.daemon_absent(node, 'etcd_proxy', 'saltern-etcd-proxy') }}
