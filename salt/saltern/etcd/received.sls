{%- set node = salt['saltern_host.assignment']('restore-receive') %}

A piece of the snapshot is stored:
  saltern_restore.received:
    - name: {{ node.step.folder }}
