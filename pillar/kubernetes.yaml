kubernetes:
  # Required, in quotes: '1.33.4'.
  version: null
  pod_cidr: 10.244.0.0/16
  # Prefix length of each node's share of pod_cidr.
  node_prefix: 24
  service_cidr: 10.96.0.0/16
  dns_domain: cluster.local
  pause_image: registry.k8s.io/pause:3.10

api:
  # The name or address at which users reach the API and Dex. null means the admin node's address.
  external_fqdn: null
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

controller_manager:
  extra_args: {}

scheduler:
  extra_args: {}

kubelet:
  extra_args: {}

kube_proxy:
  # iptables or nftables.
  mode: iptables
  extra_args: {}
