# The actions that every flow has, and the SLS that carries out each.

# Give a node one component, restart it if it changed, and wait until it is healthy.
host: saltern.host.installed
etcd-step-down: saltern.etcd.dispensable
etcd: saltern.etcd.running
apiserver: saltern.apiserver.running
haproxy: saltern.haproxy.running
admin: saltern.admin.installed
controller_manager: saltern.controller_manager.running
scheduler: saltern.scheduler.running
flannel: saltern.flannel.configured
containerd: saltern.containerd.running
kubelet: saltern.kubelet.running
kube_proxy: saltern.kube_proxy.running
dex: saltern.dex.configured
clean: saltern.absent

# Nodes and add-ons, from the admin node.
register: saltern.admin.registered
ready: saltern.admin.ready
drain: saltern.admin.drained
uncordon: saltern.admin.uncordoned
addon_access: saltern.addons.access
flannel-network: saltern.flannel.network
addon_flannel: saltern.addons.flannel
addon_coredns: saltern.addons.coredns
addon_dex: saltern.addons.dex

# The final check.
verify-etcd: saltern.etcd.healthy
verify-api: saltern.apiserver.wait
verify-dex: saltern.dex.wait
verify-pods: saltern.admin.pods_connect
