{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('clean') %}

{{ component.stopped('etcd') }}
{{ component.emptied(node.paths.etcd_data) }}
{{ component.unit_absent('etcd') }}
{{ component.absent(node, 'etcd', [node.paths.snapshots, '/usr/local/bin/etcdctl']) }}
