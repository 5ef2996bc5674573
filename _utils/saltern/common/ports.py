"""The ports that no setting moves."""

KUBELET_HEALTH = 10248
PROXY_METRICS = 10249
KUBELET = 10250
PROXY_HEALTH = 10256
CONTROLLER_MANAGER = 10257
SCHEDULER = 10259
ETCD_PROXY = 23790  # on loopback, as that of etcd's own gateway

ETCD_METRICS = 2381
HAPROXY_METRICS = 8405

WITH_METRICS = {ETCD_METRICS: "etcd's metrics port", HAPROXY_METRICS: "haproxy's metrics port"}
FIXED = {
    KUBELET_HEALTH: "the kubelet's health port",
    PROXY_METRICS: "kube-proxy's metrics port",
    KUBELET: "the kubelet's port",
    PROXY_HEALTH: "kube-proxy's health port",
    CONTROLLER_MANAGER: "the controller manager's port",
    SCHEDULER: "the scheduler's port",
    ETCD_PROXY: "the etcd proxy's port",
}
