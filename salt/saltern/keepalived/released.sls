{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('release-virtual-ip') %}

Another node holds the virtual address:
  saltern_host.virtual_ip_released:
    - name: {{ node.components.keepalived.address | tojson }}
    - unit: {{ node.components.keepalived.unit }}
    - port: {{ node.step.port }}
{{ component.deadline(node) }}
