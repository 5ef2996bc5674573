# Replace the CAs, the service-account key and the encryption key.
#
# The phases are in order, each with the SLS behind its actions. A plan leaves out what has nothing
# to do; `test=True` shows it. A hook's SLS files are in the pillar, under saltern:hooks.
Rotate the keys:
  saltern_flow.run:
    - name: rotate
    - phases:
      - If no node that has kubectl is up, give it to a control-plane node:
          host: saltern.host.installed
          authorize: saltern.apiserver.authorized
          admin: saltern.admin.installed
      - Have every daemon trust the new keys beside the old, one node at a time: &restarts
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
      - Sign tokens and encrypt Secrets with the new keys: *restarts
      - Hand out the new CA and tokens:
          publish-keys: saltern.rotation.published
      - For each batch of nodes, replace the Pods, which have read the old ones:
          before_drain: hook
          drain: saltern.admin.drained
          replace-pods: saltern.rotation.pods_replaced
          ready: saltern.admin.ready
          uncordon: saltern.admin.uncordoned
          workloads-ready: saltern.admin.workloads_ready
          after_return: hook
      - Give every daemon new TLS keys, and certificates from the new CAs: *restarts
      - Rewrite every Secret, and check that nothing needs the old keys:
          rewrite-secrets: saltern.rotation.secrets_rewritten
          verify-secrets: saltern.rotation.secrets_encrypted
          verify-volumes: saltern.rotation.volumes_current
      - Drop the old keys: *restarts
      - Take the old CAs out of what the cluster hands out:
          publish-keys: saltern.rotation.published
      - Finish the hooks of a node that a stopped rotation drained:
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
