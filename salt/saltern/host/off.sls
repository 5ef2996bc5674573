{% set node = salt['saltern_step.assignment']('power-off') %}

The host powers off once it has answered:
  cmd.run:
    - name: systemd-run --on-active=2 --timer-property=AccuracySec=100ms systemctl poweroff
