{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('kubeadm-set-aside') %}
{% for name, unit, ports in node.step.displacing if node.step.ahead or name in node.step.actions %}

There is room for {{ name }}:
  saltern_kubeadm.set_aside:
    - name: {{ name }}
    - files: {{ node.components[name].files | list | tojson }}
    - unit: {{ unit | tojson }}
    - ports: {{ ports | tojson }}
{{ component.deadline(node) }}
{% endfor %}
