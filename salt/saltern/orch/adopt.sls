# Take over a running kubeadm cluster, with its workloads in place.
#
# The phases are in order, each with the SLS behind its actions. A plan leaves out what has nothing
# to do; `test=True` shows it. A hook's SLS files are in the pillar, under saltern:hooks.

Adopt the cluster:
  saltern_flow.run:
    - name: adopt
    - phases:
      - Record the CAs and keys, and install packages and binaries:
          host: saltern.host.installed
      - Take a snapshot:
          etcd-client: saltern.etcd.client
      - Give Saltern's kubectl its rights:
          kubeadm-bind-admins: saltern.kubeadm.admins
      - Give the nodes outside the control plane their way to the API:
          kubeadm-set-aside: saltern.kubeadm.set_aside
          haproxy: saltern.haproxy.running
          admin: saltern.admin.installed
          addon_access: saltern.addons.access
      - For each control-plane node in turn, make units of its static Pods, take over its kubelet, and try each:
          kubeadm-set-aside: saltern.kubeadm.set_aside
          etcd_proxy: saltern.etcd_proxy.running
          apiserver: saltern.apiserver.running
          haproxy: saltern.haproxy.running
          admin: saltern.admin.installed
          addon_access: saltern.addons.access
          gate-apiserver: saltern.gates.apiserver
          etcd-step-down: saltern.etcd.dispensable
          etcd: saltern.etcd.running
          gate-etcd: saltern.gates.etcd
          controller_manager: saltern.controller_manager.running
          scheduler: saltern.scheduler.running
          kubeadm-proxy-pods: saltern.kubeadm.proxy_pods
          kubelet: saltern.kubelet.running
          kube_proxy: saltern.kube_proxy.running
          gate-kubelets: saltern.gates.kubelets
          gate-kube-proxies: saltern.gates.kube_proxies
          stamp: saltern.stamped
      - For each batch of workers, take over the kubelet and kube-proxy:
          kubeadm-proxy-pods: saltern.kubeadm.proxy_pods
          kubeadm-set-aside: saltern.kubeadm.set_aside
          kubelet: saltern.kubelet.running
          kube_proxy: saltern.kube_proxy.running
          gate-kubelets: saltern.gates.kubelets
          gate-kube-proxies: saltern.gates.kube_proxies
          stamp: saltern.stamped
      - If a node fails, give it back to kubeadm. A `cancel` does that to them all:
          etcd-step-down: saltern.etcd.dispensable
          kubeadm-put-back: saltern.kubeadm.put_back
          kubeadm-proxy-pods: saltern.kubeadm.proxy_pods
          kubeadm-bind-admins: saltern.kubeadm.admins
          clean: saltern.absent
          verify-kubeadm: saltern.kubeadm.working
      - Past the point of no return, delete the bootstrap tokens and kube-proxy's DaemonSet:
          kubeadm-retire: saltern.kubeadm.retired
      - Turn on the protections that would have shut kubeadm's daemons out, one node at a time:
          etcd-step-down: saltern.etcd.dispensable
          etcd: saltern.etcd.running
          gate-etcd: saltern.gates.etcd
          apiserver: saltern.apiserver.running
          authorize: saltern.apiserver.authorized
          gate-apiserver: saltern.gates.apiserver
          yield-leases: saltern.gates.leases_yielded
          gate-leaders: saltern.gates.leaders
          stamp: saltern.stamped
      - Start what the pillar adds to the cluster:
          keepalived: saltern.keepalived.running
          dex: saltern.dex.configured
      - Label and taint the Nodes:
          register: saltern.admin.registered
      - Apply the add-ons, and take another snapshot:
          addon_flannel: saltern.addons.flannel
          addon_coredns: saltern.addons.coredns
          addon_dex: saltern.addons.dex
          addon_site: saltern.addons.site
      - Check the cluster as its users reach it:
          verify-etcd: saltern.etcd.healthy
          verify-api: saltern.apiserver.wait
          verify-dex: saltern.dex.wait
          verify-issuer: saltern.dex.reachable
          ready: saltern.admin.ready
          verify-pods: saltern.admin.pods_connect
      - Run the site's last hooks:
          after_flow: hook
