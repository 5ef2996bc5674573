# Renew the certificates that are due, and change nothing else.
#
# The phases are in order, each with the SLS behind its actions. A plan leaves out what has nothing
# to do; `test=True` shows it. A hook's SLS files are in the pillar, under saltern:hooks.
Renew certificates:
  saltern_flow.run:
    - name: renew
    - phases:
      - If no node that has kubectl is up, give it to a control-plane node:
          host: saltern.host.installed
          authorize: saltern.apiserver.authorized
          admin: saltern.admin.installed
      - Restart each daemon with its new certificates, one node at a time:
          etcd-step-down: saltern.etcd.dispensable
          etcd: saltern.etcd.running
          etcd_proxy: saltern.etcd_proxy.running
          apiserver: saltern.apiserver.running
          haproxy: saltern.haproxy.running
          keepalived: saltern.keepalived.running
          admin: saltern.admin.installed
          controller_manager: saltern.controller_manager.running
          scheduler: saltern.scheduler.running
          end-pods: saltern.kubelet.pods_ended
          flannel: saltern.flannel.configured
          containerd: saltern.containerd.running
          kubelet: saltern.kubelet.running
          kube_proxy: saltern.kube_proxy.running
          dex: saltern.dex.configured
      - Check the cluster as its users reach it:
          verify-etcd: saltern.etcd.healthy
          verify-api: saltern.apiserver.wait
          verify-dex: saltern.dex.wait
          ready: saltern.admin.ready
          verify-pods: saltern.admin.pods_connect
      - Run the site's last hooks:
          after_flow: hook
