# Each file in this directory holds defaults for keys under `saltern:`. To change one, set the
# same key in your own pillar; do not edit these files. docs/pillar.md is the reference.

# Names the cluster in plans, in kubeconfigs and in its record on the master.
name: kubernetes

# Required. Minion ID -> {address, roles, zone, node_name, labels, taints}.
nodes: null
