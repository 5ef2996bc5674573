{% set node = pillar.saltern_hook.node %}
The storage has recovered from the drain of {{ node }}:
  cmd.run:
    - name: test ! -e /var/lib/storage/degraded-{{ node }}
    - retry: {attempts: 300, interval: 1}
