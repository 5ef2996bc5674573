{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('kubeadm-put-back') %}
{% for name, ports in node.step.displacing %}

What {{ name }} had displaced is back:
  saltern_kubeadm.put_back:
    - name: {{ name }}
    - ports: {{ ports | tojson }}
{{ component.deadline(node) }}
{% endfor %}
