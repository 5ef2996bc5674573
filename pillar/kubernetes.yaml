kubernetes:
  # Required, in quotes: '1.33.4'.
  version: null
  # For dual stack, give both ranges as lists of two, the primary family first.
  pod_cidr: 10.244.0.0/16
  # Prefix length of each node's share of pod_cidr. null means 24 for IPv4, and 64 for IPv6.
  node_prefix: null
  service_cidr: 10.96.0.0/16
  dns_domain: cluster.local
  pause_image: registry.k8s.io/pause:3.10

api:
  # The name or address at which users reach the API and Dex. null means virtual_ip, or else the
  # admin node's address.
  external_fqdn: null
  # A free address on the control-plane nodes' network. Whichever of them is healthy holds it.
  virtual_ip: null
  # Its VRRP router ID, from 1 to 255. null takes the address's last byte.
  virtual_router_id: null
  # Where haproxy listens.
  port: 6443
  # Where kube-apiserver listens. Point a load balancer of your own here.
  backend_port: 6444
  # More names and addresses for the API's certificate.
  extra_sans: []
  # An audit.k8s.io/v1 Policy, as a mapping. null turns auditing off.
  audit_policy: null
  # Here and below: flag -> value, such as {v: 4}.
  extra_args: {}
  # Here and below: name -> text, a mapping or a salt:// URL. A flag takes the name for a path.
  files: {}

controller_manager:
  extra_args: {}
  files: {}

scheduler:
  extra_args: {}
  files: {}

kubelet:
  # Laid over the KubeletConfiguration.
  config: {}
  extra_args: {}
  files: {}

kube_proxy:
  # iptables, nftables, or none when your own network serves Services.
  mode: iptables
  extra_args: {}
  files: {}
