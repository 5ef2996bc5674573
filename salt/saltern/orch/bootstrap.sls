# Build a new cluster, or add nodes and roles to one that runs.

Plan the bootstrap:
  saltern_flow.planned:
    - name: bootstrap

# Packages and binaries.
Install the new nodes:
  saltern_flow.phase:
    - name: install
    - require: [Plan the bootstrap]

# The first members found it. A later one joins as a learner, and then votes.
Start etcd:
  saltern_flow.phase:
    - name: etcd
    - require: [Install the new nodes]

# With every node's haproxy, and the admin nodes' kubectl.
Start the control plane:
  saltern_flow.phase:
    - name: control-plane
    - require: [Start etcd]

# With containerd and kube-proxy. The Nodes get their labels and taints.
Start the kubelets:
  saltern_flow.phase:
    - name: kubelets
    - require: [Start the control plane]

# Then take off what a node's roles no longer need.
Apply the add-ons:
  saltern_flow.phase:
    - name: addons
    - require: [Start the kubelets]

Check the cluster after the bootstrap:
  saltern_flow.phase:
    - name: check
    - require: [Apply the add-ons]

# With no requisite, this also runs after a failure, and says how to go on.
Bootstrap the cluster:
  saltern_flow.ended:
    - name: bootstrap
    - order: last
