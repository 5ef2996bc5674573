{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('clean') %}

{{ component.stopped('haproxy') }}

haproxy proxies nothing:
  file.managed:
    - name: /etc/haproxy/haproxy.cfg
    - contents: '# Saltern no longer runs on this host.'
    - failhard: true

{{ component.absent(node, 'haproxy') }}
