# A stand-in for a storage system: it is degraded from a drain until somebody deletes this file.
{% set node = pillar.saltern_hook.node %}
/var/lib/storage/degraded-{{ node }}:
  file.touch:
    - makedirs: true
