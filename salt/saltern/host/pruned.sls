{% set node = salt['saltern_step.assignment']('prune') %}

Binaries that no rollback needs are gone:
  file.absent:
    - names: {{ node.step.directories | tojson }}
