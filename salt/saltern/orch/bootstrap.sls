# Build a cluster, or add the pillar's new nodes to it.
#
# The phases are in order, each with the SLS behind its actions. A plan leaves out what has nothing
# to do; `test=True` shows it. A hook's SLS files are in the pillar, under saltern:hooks.

Bootstrap the cluster:
  saltern_flow.run:
    - name: bootstrap
    - phases:
      - Install packages and binaries:
          before_join: hook
          host: saltern.host.installed
      - Found etcd, or bring its members back in line:
          etcd-step-down: saltern.etcd.dispensable
          etcd: saltern.etcd.running
      - For each new member in turn, join etcd as a learner and then vote:
          etcd-remove: saltern.etcd.removed
          clean: saltern.absent
          etcd-add-learner: saltern.etcd.learner
          etcd: saltern.etcd.running
          etcd-promote: saltern.etcd.voter
      - Disarm a NOSPACE alarm that has outlived its cause:
          etcd-disarm: saltern.etcd.disarmed
      - Start the control plane, and every node's way to it:
          etcd_proxy: saltern.etcd_proxy.running
          apiserver: saltern.apiserver.running
          authorize: saltern.apiserver.authorized
          haproxy: saltern.haproxy.running
          keepalived: saltern.keepalived.running
          admin: saltern.admin.installed
          controller_manager: saltern.controller_manager.running
          scheduler: saltern.scheduler.running
      - Start what runs Pods:
          end-pods: saltern.kubelet.pods_ended
          flannel: saltern.flannel.configured
          containerd: saltern.containerd.running
          kubelet: saltern.kubelet.running
          kube_proxy: saltern.kube_proxy.running
          dex: saltern.dex.configured
      - Label and taint the Nodes:
          register: saltern.admin.registered
      - Apply the add-ons:
          flannel-network: saltern.flannel.network
          addon_access: saltern.addons.access
          addon_flannel: saltern.addons.flannel
          addon_coredns: saltern.addons.coredns
          addon_dex: saltern.addons.dex
          addon_site: saltern.addons.site
      - Return the nodes that a stopped flow drained:
          ready: saltern.admin.ready
          uncordon: saltern.admin.uncordoned
          workloads-ready: saltern.admin.workloads_ready
      - Take off what a node's roles no longer need:
          stop: saltern.stopped
          delete-node: saltern.admin.node_absent
          clean: saltern.absent
      - Check the cluster as its users reach it:
          verify-etcd: saltern.etcd.healthy
          verify-api: saltern.apiserver.wait
          verify-dex: saltern.dex.wait
          verify-issuer: saltern.dex.reachable
          ready: saltern.admin.ready
          verify-pods: saltern.admin.pods_connect
      - Run the site's last hooks:
          after_flow: hook
