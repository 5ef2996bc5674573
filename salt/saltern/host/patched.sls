{% set node = salt['saltern_step.assignment']('patch-packages') %}
{% set host = node.components.host %}
{% if 'proxy' in host %}

This job's packages come through the proxy:
  saltern_host.proxied:
    - name: {{ host.proxy }}
    - failhard: true
{% endif %}

The daemons' packages are upgraded and held:
  saltern_host.packages_upgraded:
    - pkgs: {{ node.step.packages | tojson }}
    - failhard: true
