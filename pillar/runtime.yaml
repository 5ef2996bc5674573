containerd:
  # false leaves containerd and the CNI plugins to your own states, as kubeadm does.
  managed: true
  # A release from upstream's archives, in quotes. null means the distribution's package.
  version: null
  # The runc that goes with such a release.
  runc_version: '1.3.3'
  # Laid over config.toml, in version 2 of its format.
  config: {}
  files: {}

# HOST[:PORT] -> {mirrors, ca, username, password}.
registries: {}

# For downloads, packages and image pulls.
proxy:
  http: null
  https: null
  # More hosts, domains and ranges that are reached directly. The cluster's own always are.
  no_proxy: []
