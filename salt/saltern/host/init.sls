{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('host', optional=true) %}
{% set host = node.components.host %}

Only root can reach Saltern's files:
  file.directory:
    - name: {{ node.paths.config }}
    - dir_mode: '0700'
    - failhard: true

{{ component.files(host) }}
{% if 'proxy' in host %}

This job's packages and downloads come through the proxy:
  saltern_host.proxied:
    - name: {{ host.proxy }}
    - failhard: true

curl is installed, since Salt's own downloads use only the minion's proxy:
  pkg.installed:
    - pkgs: [ca-certificates, curl]
    - failhard: true
{% endif %}

The daemons' packages are installed and held:
  pkg.installed:
    - pkgs: {{ host.held_packages | tojson }}
    - hold: true
    - failhard: true
{% if host.tools %}

The network's tools are installed:
  pkg.installed:
    - pkgs: {{ host.tools | tojson }}
    - failhard: true
{% if not salt['file.file_exists']('/proc/sys/net/bridge/bridge-nf-call-iptables') %}

Bridged traffic can be filtered:
  cmd.run:
    - name: modprobe br_netfilter
    - failhard: true
{% endif %}
{% endif %}
{% for name, value in host.sysctls.items() %}

{{ name }}:
  sysctl.present:
    - value: {{ value }}
    - config: /etc/sysctl.d/90-saltern.conf
    - failhard: true
{% endfor %}
{% for download in host.downloads %}
{% if download.proxied %}

{{ download.path }} is fetched:
  cmd.run:
    - name: >-
        curl --fail --silent --show-error --location --globoff --retry 3 --connect-timeout 20
        --create-dirs --output-dir {{ node.paths.downloads }} --remote-name-all
        {{ download.proxied | map('quote') | join(' ') }}
    - onchanges:
      - saltern_host: host is due
{{ component.deadline(node) }}
{% endif %}

{{ download.path }}:
{% if download.archive %}
  archive.extracted:
    - options: --no-same-owner --strip-components={{ download.strip }}
    - enforce_toplevel: false
    - overwrite: true
{% else %}
  file.managed:
    - mode: '0755'
    - makedirs: true
    - show_changes: false
{% endif %}
{% if download.archive or download.proxied %}
    - onchanges:
      - saltern_host: host is due
{% endif %}
    - source: {{ download.url | tojson }}
    - source_hash: {{ download.checksum | tojson }}
    - keep_source: false
    - failhard: true
{% endfor %}
{% if 'proxy' in host %}

{{ node.paths.downloads }}:
  file.absent
{% endif %}

{{ component.stamp(node, host) }}
