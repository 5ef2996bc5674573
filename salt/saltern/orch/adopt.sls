# Take over a running kubeadm cluster, with its workloads in place.

Plan the adoption:
  saltern_flow.planned:
    - name: adopt

# The control plane first. A node that fails goes back to kubeadm.
Take over each node:
  saltern_flow.phase:
    - name: take-over
    - require: [Plan the adoption]

# They would have shut kubeadm's daemons out. Then apply the add-ons.
Turn on Saltern's protections:
  saltern_flow.phase:
    - name: protect
    - require: [Take over each node]

Check the cluster after the adoption:
  saltern_flow.phase:
    - name: check
    - require: [Turn on Saltern's protections]

# With no requisite, this also runs after a failure, and says how to go on.
Adopt the cluster:
  saltern_flow.ended:
    - name: adopt
    - order: last
