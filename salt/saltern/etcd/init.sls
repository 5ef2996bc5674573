{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('etcd', optional=true) %}
{% set etcd = node.components.etcd %}
{% set join = node.step.get('join') %}

{{ component.files(etcd) }}
{% if 'user' in etcd and not salt['user.info'](etcd.user) %}

etcd has a user of its own:
  user.present:
    - name: {{ etcd.user }}
    - system: true
    - usergroup: true
    - home: {{ node.paths.etcd_data }}
    - createhome: false
    - shell: /usr/sbin/nologin
    - failhard: true
{% endif %}

etcd's data is private:
  file.directory:
    - name: {{ node.paths.etcd_data }}
    - user: {{ etcd.get('user', 'root') }}
    - group: {{ etcd.get('user', 'root') }}
    - dir_mode: '0700'
    - failhard: true
{% if join %}

etcd knows its first peers:
  file.managed:
    - name: {{ etcd.first_start }}
    - contents: {{ join | tojson }}
    - makedirs: true
    - failhard: true
    - watch_in:
      - saltern_unit: etcd runs
{% endif %}

{{ component.service(etcd) }}

# Not /health, which fails under a NOSPACE alarm: a restart with a larger quota is the cure for that.
etcd answers:
  wait_for.http:
    - name: {{ (etcd.url ~ '/version') | tojson }}
    - unit: etcd
    - ca_bundle: {{ etcd.authority }}
    - cert: {{ etcd.folder }}/client.crt
    - key: {{ etcd.folder }}/client.key
{{ component.deadline(node) }}

etcd is in a quorum:
  saltern_etcd.serving:
{{ component.deadline(node) }}

etcd can never found a cluster again:
  file.absent:
    - name: {{ etcd.first_start }}
    - failhard: true

{{ component.stamp(node, etcd) }}
