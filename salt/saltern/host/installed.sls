{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']() %}
{% set host = node.components.host %}

Only root can reach Saltern's files:
  file.directory:
    - name: {{ node.paths.config }}
    - dir_mode: '0700'
    - failhard: true

{{ component.files(host) }}

The daemons' packages are installed and held:
  pkg.installed:
    - pkgs: {{ host.held_packages | tojson }}
    - hold: true
    - failhard: true
{% if host.tools %}

The Pod network's tools are installed:
  pkg.installed:
    - pkgs: {{ host.tools | tojson }}
    - failhard: true

Bridged traffic can be filtered:
  cmd.run:
    - name: modprobe br_netfilter
    - creates: /proc/sys/net/bridge/bridge-nf-call-iptables
    - failhard: true
{% endif %}
{% for name, value in host.sysctls.items() %}

{{ name }}:
  sysctl.present:
    - value: {{ value }}
    - config: /etc/sysctl.d/90-saltern.conf
    - failhard: true
{% endfor %}
{% for download in host.downloads %}

{{ download.path }}:
{% if download.archive %}
  archive.extracted:
    - options: --no-same-owner --strip-components={{ download.strip }}
    - enforce_toplevel: false
    - overwrite: true
    - onchanges:
      - saltern_host: host is due
{% else %}
  file.managed:
    - mode: '0755'
    - makedirs: true
    - show_changes: false
{% endif %}
    - source: {{ download.url | tojson }}
    - source_hash: {{ download.checksum | tojson }}
    - keep_source: false
    - failhard: true
{% endfor %}

{{ component.stamp(node, host) }}
