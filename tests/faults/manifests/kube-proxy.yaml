# Services from an add-on. No image has kube-proxy here, so it runs the host's copy.
apiVersion: v1
kind: ServiceAccount
metadata: {name: site-proxy, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: site-proxy}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects: [{kind: ServiceAccount, name: site-proxy, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: site-proxy, namespace: kube-system}
data:
  kubeconfig: |
    current-context: local
    contexts: [{name: local, context: {cluster: local, user: local}}]
    clusters: [{name: local, cluster: {server: "https://127.0.0.1:6443", certificate-authority: ca.crt}}]
    users: [{name: local, user: {tokenFile: token}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: site-proxy, namespace: kube-system}
spec:
  selector: {matchLabels: {app: site-proxy}}
  template:
    metadata: {labels: {app: site-proxy}}
    spec:
      serviceAccountName: site-proxy
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
        - name: proxy
          image: $image
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          command:
            - sh
            - -c
            - >-
              mkdir -p /host/run/site-proxy &&
              cp /config/kubeconfig /var/run/secrets/kubernetes.io/serviceaccount/* /host/run/site-proxy &&
              PATH=/usr/sbin:/usr/bin:/bin exec chroot /host /usr/local/bin/kube-proxy
              --kubeconfig=/run/site-proxy/kubeconfig --hostname-override="$$NODE"
              --cluster-cidr=10.244.0.0/16 --conntrack-max-per-core=0 --oom-score-adj=0
          readinessProbe: {httpGet: {path: /healthz, port: 10256}, periodSeconds: 2}
          securityContext: {capabilities: {add: [NET_ADMIN, NET_RAW]}}
          volumeMounts: [{name: host, mountPath: /host}, {name: config, mountPath: /config}]
      volumes:
        - {name: host, hostPath: {path: /}}
        - {name: config, configMap: {name: site-proxy}}
