{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('kubeadm-retire') %}

kubeadm can join no node:
  saltern_kubeadm.retired:
{{ component.deadline(node) }}
