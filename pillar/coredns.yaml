coredns:
  image: registry.k8s.io/coredns/coredns:v1.14.7
  replicas: 2
