Each highstate leaves a line:
  cmd.run:
    - name: echo {{ salt['site_inventory.owner']() }} {{ grains.site_rack }} >> /var/log/highstates
