# Remove a node, and hand its roles to a replacement. docs/planner.md has the rules.
#
# The phases are in order, each with the SLS behind its actions. A plan leaves out what has nothing
# to do; `test=True` shows it. A hook's SLS files are in the pillar, under saltern:hooks.
# A `cancel` uses the same actions to undo what a stopped run has done.

Remove a node:
  saltern_flow.run:
    - name: removal
    - phases:
      - If no node that has kubectl is up, give it to a control-plane node:
          host: saltern.host.installed
          authorize: saltern.apiserver.authorized
          admin: saltern.admin.installed
      - Disarm a NOSPACE alarm that has outlived its cause:
          etcd-disarm: saltern.etcd.disarmed
      - Release a replacement that was given up:
          etcd-remove: saltern.etcd.removed
          stop: saltern.stopped
          may-leave: saltern.admin.may_leave
          delete-node: saltern.admin.node_absent
          clean: saltern.absent
      - Install the replacement:
          before_join: hook
          host: saltern.host.installed
      - Take a dead member out of etcd first, since its seat only costs quorum:
          etcd-remove: saltern.etcd.removed
      - Join the replacement to etcd as a learner, and then let it vote:
          clean: saltern.absent
          etcd-add-learner: saltern.etcd.learner
          etcd: saltern.etcd.running
          etcd-promote: saltern.etcd.voter
      - If the replacement has the target's `node_name`, free that Node first:
          before_drain: hook
          drain: saltern.admin.drained
          stop: saltern.stopped
          end-pods: saltern.kubelet.pods_ended
      - Start the replacement's other roles, and point every client at it:
          etcd-step-down: saltern.etcd.dispensable
          etcd_proxy: saltern.etcd_proxy.running
          apiserver: saltern.apiserver.running
          authorize: saltern.apiserver.authorized
          haproxy: saltern.haproxy.running
          keepalived: saltern.keepalived.running
          admin: saltern.admin.installed
          controller_manager: saltern.controller_manager.running
          scheduler: saltern.scheduler.running
          may-leave: saltern.admin.may_leave
          end-pods: saltern.kubelet.pods_ended
          flannel: saltern.flannel.configured
          containerd: saltern.containerd.running
          kubelet: saltern.kubelet.running
          kube_proxy: saltern.kube_proxy.running
          dex: saltern.dex.configured
          register: saltern.admin.registered
          flannel-network: saltern.flannel.network
          addon_access: saltern.addons.access
          addon_flannel: saltern.addons.flannel
          addon_coredns: saltern.addons.coredns
          addon_dex: saltern.addons.dex
          addon_site: saltern.addons.site
          ready: saltern.admin.ready
          uncordon: saltern.admin.uncordoned
          workloads-ready: saltern.admin.workloads_ready
      - Drain the target, stop Kubernetes on it and delete its Node:
          before_drain: hook
          drain: saltern.admin.drained
          release-virtual-ip: saltern.keepalived.released
          stop: saltern.stopped
          end-pods: saltern.kubelet.pods_ended
          may-leave: saltern.admin.may_leave
          delete-node: saltern.admin.node_absent
      - Take a healthy member out of etcd, now that no client uses it:
          etcd-move-leader: saltern.etcd.leader
          etcd-step-down: saltern.etcd.dispensable
          etcd-release-clients: saltern.etcd.clients_released
          etcd-remove: saltern.etcd.removed
      - Revoke the rights of a target that does not answer:
          authorize: saltern.apiserver.authorized
          may-leave: saltern.admin.may_leave
          delete-node: saltern.admin.node_absent
      - Clean the target, and with `decommission` power it off:
          clean: saltern.absent
          power-off: saltern.host.off
      - With a list of workers, do that for each batch, and wait for its workloads in between:
          etcd-disarm: saltern.etcd.disarmed
          before_drain: hook
          drain: saltern.admin.drained
          workloads-ready: saltern.admin.workloads_ready
          stop: saltern.stopped
          end-pods: saltern.kubelet.pods_ended
          may-leave: saltern.admin.may_leave
          delete-node: saltern.admin.node_absent
          authorize: saltern.apiserver.authorized
          clean: saltern.absent
          power-off: saltern.host.off
      - With `cancel`, end by pruning the replacement, and by the hooks of the target's return:
          prune: saltern.host.pruned
          after_return: hook
      - Check the cluster as its users reach it:
          verify-etcd: saltern.etcd.healthy
          verify-api: saltern.apiserver.wait
          verify-dex: saltern.dex.wait
          ready: saltern.admin.ready
          verify-pods: saltern.admin.pods_connect
          verify-gone: saltern.admin.server_gone
      - Run the site's last hooks:
          after_flow: hook
