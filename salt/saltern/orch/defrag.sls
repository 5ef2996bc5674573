# Give etcd's unused space back.
#
# The phases are in order, each with the SLS behind its actions. A plan leaves out what has nothing
# to do; `test=True` shows it. A hook's SLS files are in the pillar, under saltern:hooks.

Defragment etcd:
  saltern_flow.run:
    - name: defrag
    - phases:
      - If no node that has kubectl is up, give it to a control-plane node:
          host: saltern.host.installed
          authorize: saltern.apiserver.authorized
          admin: saltern.admin.installed
      - For each member in turn, the leader last, defragment it:
          etcd-step-down: saltern.etcd.dispensable
          etcd-defragment: saltern.etcd.defragmented
      - Disarm a NOSPACE alarm:
          etcd-disarm: saltern.etcd.disarmed
      - Finish what the alarm has held up of a removal:
          delete-node: saltern.admin.node_absent
          authorize: saltern.apiserver.authorized
          register: saltern.admin.registered
      - Check the cluster as its users reach it:
          verify-etcd: saltern.etcd.healthy
          verify-api: saltern.apiserver.wait
          verify-dex: saltern.dex.wait
          ready: saltern.admin.ready
          verify-pods: saltern.admin.pods_connect
      - Run the site's last hooks:
          after_flow: hook
