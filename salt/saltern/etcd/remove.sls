{% from 'saltern/etcd/connection.jinja' import connection %}
{% set node = salt['saltern_step.assignment']('etcd-remove') %}

The member has left:
  etcd_member.absent:
    - name: {{ node.step.member | tojson }}
    - only_if_dead: {{ node.step.only_if_dead }}
{{ connection(node) }}
