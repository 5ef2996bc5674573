# Bring the nodes to what the pillar says.

Plan the update:
  saltern_flow.planned:
    - name: update

# Nothing restarts yet.
Install the new binaries:
  saltern_flow.phase:
    - name: install
    - require: [Plan the update]

# One member at a time, the leader last.
Update etcd:
  saltern_flow.phase:
    - name: etcd
    - require: [Install the new binaries]

# One node at a time.
Update the control plane:
  saltern_flow.phase:
    - name: control-plane
    - require: [Update etcd]

# With containerd and kube-proxy, in batches. A new minor version or runtime drains.
Update the kubelets:
  saltern_flow.phase:
    - name: kubelets
    - require: [Update the control plane]

# Then take off what no node needs any more.
Update the add-ons:
  saltern_flow.phase:
    - name: addons
    - require: [Update the kubelets]

# With `apply` or `reboot`: drain, patch, reboot and return each batch. Then delete old binaries.
Patch the hosts:
  saltern_flow.phase:
    - name: patch
    - require: [Update the add-ons]

Check the cluster after the update:
  saltern_flow.phase:
    - name: check
    - require: [Patch the hosts]

# With no requisite, this also runs after a failure, and says how to go on.
Update the cluster:
  saltern_flow.ended:
    - name: update
    - order: last
