{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('release-virtual-ip') %}

Another node holds the virtual address:
  saltern_host.virtual_ip_released:
    - name: {{ node.components.keepalived.address | tojson }}
    - port: {{ node.step.port }}
{{ component.deadline(node) }}
