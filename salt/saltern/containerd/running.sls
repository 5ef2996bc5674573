{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']() %}
{% set containerd = node.components.containerd %}

{{ component.files(containerd) }}

The CNI plugins are where networks look for them:
  cmd.run:
    - name: >-
        mkdir -p {{ node.paths.cni_binaries }} {{ node.paths.cni_config }} &&
        cp --remove-destination {{ containerd.plugins }}/* {{ node.paths.cni_binaries }}
    - failhard: true
    - onchanges:
{{ component.changed(containerd) }}

{{ component.service(containerd) }}

containerd is healthy:
  wait_for.service:
    - name: containerd
    - successes: 2  # it tells systemd when it is ready
{{ component.deadline(node) }}

{{ component.stamp(node, containerd) }}
