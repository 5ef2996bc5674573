{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('flannel', optional=true) %}
{% set flannel = node.components.flannel %}

{{ component.files(flannel) }}
{{ component.restart_pod(node, flannel, 'kube-flannel') }}
{{ component.stamp(node, flannel) }}
