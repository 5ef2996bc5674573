{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('clean') %}

{{ component.stopped('kubelet') }}

No Pod is left:
  saltern_host.pods_absent:
{{ component.deadline(node) }}

No Pod's cgroup is left:
  cmd.run:
    - name: if systemctl is-active kubepods.slice; then systemctl stop kubepods.slice; fi

{{ component.emptied(node.paths.kubelet_data) }}
{{ component.emptied(node.paths.cni_config) }}
{{ component.unit_absent('kubelet') }}
{{ component.absent(
  node, 'kubelet', ['/var/lib/cni', '/run/flannel', '/var/log/pods', '/var/log/containers']
) }}
