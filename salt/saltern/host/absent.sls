{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('clean') %}
{% set runtime = [] if salt['file.file_exists'](node.paths.unmanaged_runtime) else ['containerd', 'runc'] %}

The packages are no longer held:
  pkg.unheld:
    - pkgs: {{ (runtime + ['haproxy']) | tojson }}
    - failhard: true

kubeadm's credentials are gone:
  saltern_kubeadm.credentials_absent:
    - failhard: true

{{ component.absent(node, 'host', [
  node.paths.binaries,
  node.paths.downloads,
  node.paths.stamps,
  '/etc/modules-load.d/saltern.conf',
  '/etc/needrestart/conf.d/saltern.conf',
  '/etc/sysctl.d/90-saltern.conf',
]) }}

The host is no longer the cluster's:
  file.absent:
    - name: {{ node.paths.config }}
