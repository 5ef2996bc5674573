{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('dex', optional=true) %}
{% set dex = node.components.dex %}

{{ component.files(dex) }}

# The group is Dex's inside its image. On the host, the private directory above keeps it out.
Dex can read its files:
  cmd.run:
    - name: chgrp -R 1001 {{ dex.folder }} && chmod 0640 {{ dex.folder }}/server.key
    - failhard: true
    - onchanges:
{{ component.changed(dex) }}

{{ component.restart_pod(node, dex, 'dex') }}
{{ component.stamp(node, dex) }}
