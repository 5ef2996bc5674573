coredns:
  # false leaves the cluster's DNS to you. Give its address in kubelet.config.clusterDNS.
  managed: true
  image: registry.k8s.io/coredns/coredns:v1.14.7
  replicas: 2
  # Where other names are resolved. With none, each host's own resolvers.
  upstreams: []
  # Domain -> the servers that resolve it.
  zones: {}
