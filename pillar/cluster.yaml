# Each file in this directory holds defaults for keys under `saltern:`. To change one, set the
# same key in your own pillar; do not edit these files. docs/pillar.md is the reference.

# Names the cluster in plans, in kubeconfigs and in its record on the master.
name: kubernetes

# Required. Minion ID -> {address, roles, zone, node_name, pool, labels, taints}.
nodes: null

# Name -> {labels, taints, kubelet, containerd}, for the nodes that name it as their `pool`.
pools: {}

# cis, or null.
profile: null

# Name -> {source}, {manifest} or {chart, namespace, version, values}: the site's own manifests and
# helm charts, applied in this order.
addons: {}

helm:
  # Admin nodes download it once an add-on is a chart.
  version: '4.2.0'
