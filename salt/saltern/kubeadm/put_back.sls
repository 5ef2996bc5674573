{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('kubeadm-put-back') %}
{% for name, unit, ports in node.step.displacing %}

What {{ name }} had displaced is back:
  saltern_kubeadm.put_back:
    - name: {{ name }}
    - unit: {{ unit | tojson }}
    - ports: {{ ports | tojson }}
{{ component.deadline(node) }}
{% endfor %}
