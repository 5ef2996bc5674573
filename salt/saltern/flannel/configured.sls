{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']() %}
{% set flannel = node.components.flannel %}

{{ component.files(flannel) }}
{{ component.restart_pod(node, flannel, 'kube-flannel') }}
{{ component.stamp(node, flannel) }}
