{% from 'saltern/etcd/connection.jinja' import connection %}
{% set node = salt['saltern_step.assignment']('etcd-move-leader') %}

A member that stays is the leader:
  etcd_member.leader:
    - name: {{ node.step.member | tojson }}
{{ connection(node) }}
