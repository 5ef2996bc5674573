{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('authorize') %}
{% set apiserver = node.components.apiserver %}

The nodes have their rights, and removed hosts have none:
  saltern_kube.authorized:
    - name: {{ apiserver.health_url | replace('/readyz', '') | tojson }}
    - admins: {{ node.step.admins | tojson }}
    - removed: {{ node.step.removed | tojson }}
    - ca: {{ apiserver.authority }}
    - cert: {{ apiserver.folder }}/front-proxy-client.crt
    - key: {{ apiserver.folder }}/front-proxy-client.key
{{ component.deadline(node) }}
{% if 'apiserver' in node.step.actions %}
    - require:
      - wait_for: {{ apiserver.unit }} is healthy
{% if 'kubelet' in node.step.actions %}
    - order: last
{% endif %}
{% endif %}
