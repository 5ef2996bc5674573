{% set node = salt['saltern_step.assignment']('etcd-client') %}
{% set etcd = node.components.etcd %}
{% for path in [etcd.authority, etcd.folder ~ '/client.crt'] %}

{{ path }}:
  file.managed:
    - contents_pillar: saltern_node|components|etcd|files|{{ path }}|text
    - contents_delimiter: '|'
    - mode: '0644'
    - failhard: true
{% endfor %}
