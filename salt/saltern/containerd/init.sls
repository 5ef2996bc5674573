{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('containerd', optional=true) %}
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

systemd has read containerd's drop-in:
  cmd.run:
    - name: systemctl daemon-reload
    - failhard: true
    - onchanges:
{{ component.changed(containerd) }}

No container is left from another release of containerd:
  saltern_host.containers_ended:
    - programs: {{ containerd.get('programs', []) | tojson }}
{{ component.deadline(node) }}

{{ component.service(containerd) }}

A kubelet that was stopped for that runs again:
  cmd.run:
    - name: if systemctl is-enabled --quiet kubelet; then systemctl start kubelet; fi
    - onchanges:
      - saltern_host: containerd is due
      - saltern_host: No container is left from another release of containerd

containerd is healthy:
  wait_for.service:
    - name: containerd
    - successes: 2  # it tells systemd when it is ready
{{ component.deadline(node) }}

{{ component.stamp(node, containerd) }}
