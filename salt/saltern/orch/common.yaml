# The actions that flows share, and the SLS that carries out each. A component's own SLS is named
# in its descriptor; an entry here under the component's name would take its place.

etcd-step-down: saltern.etcd.dispensable
etcd-disarm: saltern.etcd.disarmed
flannel-network: saltern.flannel.network

# Nodes, from the admin node.
register: saltern.admin.registered
ready: saltern.admin.ready
drain: saltern.admin.drained
uncordon: saltern.admin.uncordoned
workloads-ready: saltern.admin.workloads_ready
delete-node: saltern.admin.node_absent

# Take things off a host.
stop: saltern.stopped
end-pods: saltern.kubelet.pods_ended
clean: saltern.absent
prune: saltern.host.pruned

# The final check.
verify-etcd: saltern.etcd.healthy
verify-api: saltern.apiserver.wait
verify-dex: saltern.dex.wait
verify-pods: saltern.admin.pods_connect
