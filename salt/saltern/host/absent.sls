{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('clean') %}

The packages are no longer held:
  pkg.unheld:
    - pkgs: [containerd, haproxy, runc]
    - failhard: true

{{ component.absent(node, 'host', [
  node.paths.binaries,
  node.paths.stamps,
  '/etc/modules-load.d/saltern.conf',
  '/etc/needrestart/conf.d/saltern.conf',
  '/etc/sysctl.d/90-saltern.conf',
]) }}

The host is no longer the cluster's:
  file.absent:
    - name: {{ node.paths.config }}
