etcd:
  # Required, in quotes: '3.5.16'.
  version: null
  # How many members bootstrap picks when no node has the etcd role: an odd count.
  # null leaves the count to bootstrap.
  members: null
  # Lets Saltern choose a worker for etcd. A worker that you name needs no such leave.
  on_workers: false
  client_port: 2379
  peer_port: 2380
  # API servers reach etcd through a proxy on their own host, so no change of members restarts them.
  proxy: true
  extra_args: {}
  files: {}

snapshots:
  # How many of the newest snapshots are kept.
  keep: 5
  # Status warns when the newest on the master is older than this.
  warn_days: 7
