# Finds the daemons that `metrics.enabled` opens. The paths are those of a Prometheus in a Pod.
scrape_configs:
  - job_name: saltern
    kubernetes_sd_configs:
      - role: endpointslice
        namespaces: {names: [kube-system]}
    scheme: https
    tls_config:
      ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    authorization:
      credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token
    relabel_configs:
      - {source_labels: [__meta_kubernetes_service_label_saltern_metrics], regex: https, action: keep}
      - &daemon
        {source_labels: [__meta_kubernetes_service_label_app_kubernetes_io_name], target_label: daemon}

  # kube-proxy has no TLS, so it is sent no token.
  - job_name: saltern-plain
    kubernetes_sd_configs:
      - role: endpointslice
        namespaces: {names: [kube-system]}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_service_label_saltern_metrics], regex: http, action: keep}
      - *daemon
