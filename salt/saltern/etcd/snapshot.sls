{% from 'saltern/etcd/connection.jinja' import connection %}
{% set node = salt['saltern_host.assignment']('snapshot') %}

A verified snapshot is kept here:
  etcd_member.snapshot_saved:
    - name: {{ node.paths.snapshots }}
    - keep: {{ node.step.keep }}
{{ connection(node) }}
