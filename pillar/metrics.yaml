metrics:
  # Open the daemons' metrics on the nodes' addresses, with Services for Prometheus to discover.
  enabled: false
