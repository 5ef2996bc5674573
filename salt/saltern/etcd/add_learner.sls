{% from 'saltern/etcd/connection.jinja' import connection %}
{% set node = salt['saltern_step.assignment']('etcd-add-learner') %}

The new member is a learner:
  etcd_member.present:
    - name: {{ node.step.member | tojson }}
    - peer_url: {{ node.step.peer_url | tojson }}
    - learner: true
{{ connection(node) }}
