# Start etcd again from a snapshot, or bring back only the record.
#
# The phases are in order, each with the SLS behind its actions. A plan leaves out what has nothing
# to do; `test=True` shows it. A hook's SLS files are in the pillar, under saltern:hooks.

Restore the cluster:
  saltern_flow.run:
    - name: restore
    - phases:
      - Install packages and binaries:
          before_join: hook
          host: saltern.host.installed
          admin: saltern.admin.installed
      - Send the snapshot to every member, and unpack it beside the live data:
          restore-receive: saltern.etcd.received
          restore-unpack: saltern.etcd.unpacked
      - Stop etcd and the control plane everywhere:
          kubeadm-set-aside: saltern.kubeadm.set_aside
          restore-halt: saltern.halted
      - End the Pods on nodes that the snapshot lacks:
          clean: saltern.absent
      - Swap the new data in, and keep the old:
          restore-swap: saltern.etcd.swapped
      - Start etcd:
          etcd: saltern.etcd.running
      - Make room, if the data is from a full etcd:
          etcd-step-down: saltern.etcd.dispensable
          etcd-defragment: saltern.etcd.defragmented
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
      - Give the nodes their rights, and keep out the hosts that have been removed:
          authorize: saltern.apiserver.authorized
      - If the snapshot is from before a rotation, hand out today's CAs and tokens:
          publish-keys: saltern.rotation.published
      - Delete the Nodes that have left since the snapshot:
          delete-node: saltern.admin.node_absent
      - Restart what runs Pods:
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
      - Lift the cordons that the snapshot held:
          uncordon: saltern.admin.uncordoned
          workloads-ready: saltern.admin.workloads_ready
      - Check the cluster as its users reach it:
          verify-etcd: saltern.etcd.healthy
          verify-api: saltern.apiserver.wait
          verify-dex: saltern.dex.wait
          verify-issuer: saltern.dex.reachable
          ready: saltern.admin.ready
          verify-pods: saltern.admin.pods_connect
      - Run the site's last hooks:
          after_flow: hook
