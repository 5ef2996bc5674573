{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('kubeadm-proxy-pods') %}

kube-proxy's DaemonSet runs only where no unit does:
  saltern_kubeadm.proxy_pods:
    - node_names: {{ node.step.nodes | tojson }}
    - wanted: {{ node.step.wanted }}
{{ component.deadline(node) }}
