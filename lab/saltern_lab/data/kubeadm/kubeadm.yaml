apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: $token}]
certificateKey: '$certificate_key'
# Lab hosts allow no privileged Pod, so kube-proxy's manifest is edited first.
skipPhases: [addon/kube-proxy]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: lab
kubernetesVersion: v$kubernetes
controlPlaneEndpoint: $endpoint
networking: {podSubnet: '$pod_cidr', serviceSubnet: '$service_cidr'}
apiServer:
  certSANs: $names
  extraArgs: $api_flags
etcd:
  local: {imageTag: $etcd-0}
dns: {imageTag: $coredns}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
# Without privileges, it can set none of these in the kernel.
conntrack: {maxPerCore: 0, tcpCloseWaitTimeout: 0s, tcpEstablishedTimeout: 0s}
iptables: {localhostNodePorts: false}
