# How the cluster that kubeadm builds differs from ../cluster.sls.
saltern:
  api:
    external_fqdn: api.lab.test
    backend_port: 6443
    extra_sans: [192.0.2.10, m1, m2, m3]
    extra_args: {event-ttl: 2h}
  etcd:
    version: '3.5.16'
    extra_args:
      experimental-initial-corrupt-check: 'true'
      experimental-watch-progress-notify-interval: 5s
      listen-metrics-urls: http://127.0.0.1:2381
      snapshot-count: '10000'
  kube_proxy:
    extra_args:
      conntrack-max-per-core: '0'
      conntrack-tcp-timeout-close-wait: 0s
      conntrack-tcp-timeout-established: 0s
      iptables-localhost-nodeports: 'false'
  containerd: {managed: false}
  cni: {plugin: none}
