{% set node = salt['saltern_step.assignment']('reboot') %}

{% if salt['saltern_host.boot_id']() in node.step.boot_ids %}
The host reboots once it has answered:
  cmd.run:
    - name: systemd-run --on-active=2 --timer-property=AccuracySec=100ms systemctl reboot
{% else %}
The host has rebooted since the flow looked:
  test.nop
{% endif %}
