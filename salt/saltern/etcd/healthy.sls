{% from 'saltern/etcd/connection.jinja' import connection %}
{% set node = salt['saltern_step.assignment']('verify-etcd') %}

Every etcd voter is healthy:
  etcd_member.healthy:
    - members: {{ node.step.members | tojson }}
    - ignore: {{ node.step.dead_members | tojson }}
{{ connection(node) }}
