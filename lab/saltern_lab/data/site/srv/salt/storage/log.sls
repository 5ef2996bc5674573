{% set hook = pillar.saltern_hook %}
The hook leaves a line:
  cmd.run:
    - name: echo {{ hook.hook }} {{ hook.flow }} {{ hook.node or '-' }} >> /var/log/hooks
