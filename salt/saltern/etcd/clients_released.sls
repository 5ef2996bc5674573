{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('etcd-release-clients') %}

No other host has a connection to this member:
  saltern_etcd.clients_released:
    - name: {{ node.components.etcd.url | tojson }}
{{ component.deadline(node) }}
