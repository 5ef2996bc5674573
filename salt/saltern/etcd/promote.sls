{% from 'saltern/etcd/connection.jinja' import connection %}
{% set node = salt['saltern_step.assignment']('etcd-promote') %}

The learner has caught up and votes:
  etcd_member.present:
    - name: {{ node.step.member | tojson }}
    - peer_url: {{ node.step.peer_url | tojson }}
{{ connection(node) }}
