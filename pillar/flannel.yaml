cni:
  # flannel, or none to bring your own network.
  plugin: flannel
  # Release of the standard CNI plugins.
  version: '1.7.1'

flannel:
  image: ghcr.io/flannel-io/flannel:v0.28.9
  cni_image: ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3
  # vxlan, host-gw (all nodes on one layer 2 network) or wireguard.
  backend: vxlan
  # UDP port of the vxlan backend.
  port: 8472
  # UDP port of the wireguard backend.
  wireguard_port: 51820
  # TCP port for the readiness and liveness probes.
  healthz_port: 8471
  log_level: 2
  # The interface for traffic between nodes. null means the one with the node's address.
  interface: null
  # MTU of the network between nodes; flannel subtracts its own overhead.
  # null means the smallest MTU of any node.
  mtu: null
  # Where flannel keeps its subnets: kubernetes or etcd.
  subnet_manager: kubernetes
  # etcd mode lets every node read and write all of etcd, Secrets included. true accepts that.
  give_every_node_full_etcd_access: false
  extra_args: {}
