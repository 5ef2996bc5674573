{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('etcd_proxy', optional=true) %}
{% set proxy = node.components.etcd_proxy %}

{{ component.files(proxy) }}
{{ component.service(proxy, reload=true) }}

An etcd member answers through the proxy:
  wait_for.http:
    - name: {{ proxy.health_url | tojson }}
    - unit: {{ proxy.unit }}
    - ca_bundle: {{ proxy.authority }}
    - cert: {{ proxy.folder }}/client.crt
    - key: {{ proxy.folder }}/client.key
{{ component.deadline(node) }}

{{ component.stamp(node, proxy) }}
