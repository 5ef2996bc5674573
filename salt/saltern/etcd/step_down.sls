{% from 'saltern/etcd/connection.jinja' import connection %}
{% set node = salt['saltern_step.assignment']('etcd-step-down') %}

etcd can do without this member for a moment:
  etcd_member.dispensable:
    - name: {{ node.step.member | tojson }}
    - ignore: {{ node.step.ignore | tojson }}
{{ connection(node) }}
