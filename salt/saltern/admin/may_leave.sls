{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('may-leave') %}

The Node can leave without harm to its workloads:
  saltern_kube.may_leave:
    - name: {{ node.step.node | tojson }}
    - address: {{ node.step.address | tojson }}
    - may_be_running: {{ node.step.may_be_running }}
    - abandon_volumes: {{ node.step.abandon_volumes }}
{{ component.deadline(node) }}
