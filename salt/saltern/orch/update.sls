# Bring the nodes to what the pillar says.
#
# The phases are in order, each with the SLS behind its actions. A plan leaves out what has nothing
# to do; `test=True` shows it. A hook's SLS files are in the pillar, under saltern:hooks.
# A `cancel` uses the same actions to undo what a stopped run has done.

Update the cluster:
  saltern_flow.run:
    - name: update
    - phases:
      - If no node that has kubectl is up, give it to a control-plane node:
          host: saltern.host.installed
          authorize: saltern.apiserver.authorized
          admin: saltern.admin.installed
      - Install packages and binaries:
          before_join: hook
          host: saltern.host.installed
      - Start the etcd members that are down:
          etcd: saltern.etcd.running
      - For each etcd member in turn, the leader last, restart and try it:
          etcd-step-down: saltern.etcd.dispensable
          etcd: saltern.etcd.running
          gate-etcd: saltern.gates.etcd
          stamp: saltern.stamped
      - Disarm a NOSPACE alarm, and delete the Nodes that it has kept:
          etcd-disarm: saltern.etcd.disarmed
          delete-node: saltern.admin.node_absent
      - For each control-plane node in turn, restart and try what has changed:
          etcd_proxy: saltern.etcd_proxy.running
          apiserver: saltern.apiserver.running
          authorize: saltern.apiserver.authorized
          haproxy: saltern.haproxy.running
          keepalived: saltern.keepalived.running
          admin: saltern.admin.installed
          controller_manager: saltern.controller_manager.running
          scheduler: saltern.scheduler.running
          gate-apiserver: saltern.gates.apiserver
          yield-leases: saltern.gates.leases_yielded
          gate-leaders: saltern.gates.leaders
          stamp: saltern.stamped
      - For each batch of nodes, restart and try what runs Pods. A new minor version or runtime drains:
          end-pods: saltern.kubelet.pods_ended
          before_drain: hook
          drain: saltern.admin.drained
          flannel: saltern.flannel.configured
          containerd: saltern.containerd.running
          kubelet: saltern.kubelet.running
          kube_proxy: saltern.kube_proxy.running
          dex: saltern.dex.configured
          gate-kubelets: saltern.gates.kubelets
          gate-kube-proxies: saltern.gates.kube_proxies
          stamp: saltern.stamped
          ready: saltern.admin.ready
          uncordon: saltern.admin.uncordoned
          workloads-ready: saltern.admin.workloads_ready
          after_return: hook
      - Label and taint the Nodes:
          register: saltern.admin.registered
      - Apply the add-ons:
          flannel-network: saltern.flannel.network
          addon_access: saltern.addons.access
          addon_flannel: saltern.addons.flannel
          addon_coredns: saltern.addons.coredns
          addon_dex: saltern.addons.dex
          addon_site: saltern.addons.site
      - Take off what a node's roles no longer need:
          stop: saltern.stopped
          delete-node: saltern.admin.node_absent
          clean: saltern.absent
      - For each etcd member in turn, close its old client port:
          etcd-step-down: saltern.etcd.dispensable
          etcd: saltern.etcd.running
          gate-etcd: saltern.gates.etcd
          stamp: saltern.stamped
      - With `apply` or `reboot`, for each batch of nodes, drain, patch, reboot and return it:
          before_drain: hook
          drain: saltern.admin.drained
          release-virtual-ip: saltern.keepalived.released
          etcd-step-down: saltern.etcd.dispensable
          patch-packages: saltern.host.patched
          gate-kubelets: saltern.gates.kubelets
          stamp: saltern.stamped
          reboot: saltern.host.rebooted
          etcd: saltern.etcd.running
          etcd_proxy: saltern.etcd_proxy.running
          apiserver: saltern.apiserver.running
          haproxy: saltern.haproxy.running
          keepalived: saltern.keepalived.running
          controller_manager: saltern.controller_manager.running
          scheduler: saltern.scheduler.running
          containerd: saltern.containerd.running
          kubelet: saltern.kubelet.running
          kube_proxy: saltern.kube_proxy.running
          ready: saltern.admin.ready
          uncordon: saltern.admin.uncordoned
          workloads-ready: saltern.admin.workloads_ready
          after_return: hook
      - Delete the binaries that no rollback needs:
          prune: saltern.host.pruned
      - Finish the hooks of a node that a stopped update drained:
          after_return: hook
      - Check the cluster as its users reach it:
          verify-etcd: saltern.etcd.healthy
          verify-api: saltern.apiserver.wait
          verify-dex: saltern.dex.wait
          verify-issuer: saltern.dex.reachable
          ready: saltern.admin.ready
          verify-pods: saltern.admin.pods_connect
      - Run the site's last hooks:
          after_flow: hook
