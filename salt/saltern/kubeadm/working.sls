{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('verify-kubeadm') %}

kubeadm's API server works:
  saltern_kubeadm.working:
    - name: {{ node.step.servers[node.name] | tojson }}
    - node_names: {{ node.step.nodes | tojson }}
{{ component.deadline(node) }}
