{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('kubeadm-bind-admins') %}

kubeadm's admin.conf has bound the users of Saltern's kubectl:
  saltern_kubeadm.admins_bound:
    - admins: {{ node.step.admins | tojson }}
{{ component.deadline(node) }}
