{% set node = salt['saltern_host.assignment']('reboot') %}

The host reboots once it has answered:
  cmd.run:
    - name: systemd-run --on-active=2 --timer-property=AccuracySec=100ms systemctl reboot
    # Not if it has rebooted since the flow looked.
    - onlyif: grep -qxF{% for id in node.step.boot_ids %} -e {{ id | quote }}{% endfor %} /proc/sys/kernel/random/boot_id
