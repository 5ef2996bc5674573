{% set node = salt['saltern_host.assignment']('restore-receive') %}

A chunk of the snapshot is stored:
  saltern_restore.received:
    - name: {{ node.step.directory }}
