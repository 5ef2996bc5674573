{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('admin', optional=true) %}
{% set admin = node.components.admin %}

{{ component.files(admin) }}

helm and other tools find root's kubeconfig:
  saltern_host.default_kubeconfig:
    - name: {{ admin.folder }}/kubeconfig
    - failhard: true

{{ component.stamp(node, admin) }}
