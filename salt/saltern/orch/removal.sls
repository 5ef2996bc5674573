# Remove a node, and hand its roles to a replacement. docs/planner.md has the rules.

Plan the removal:
  saltern_flow.planned:
    - name: removal

# A dead member leaves etcd first, since its seat only costs quorum.
Join the replacement:
  saltern_flow.phase:
    - name: join
    - require: [Plan the removal]

# Afterwards its Pods have moved, and it is still a member.
Drain the target:
  saltern_flow.phase:
    - name: drain
    - require: [Join the replacement]

# Stop Kubernetes on it, delete its Node and remove it from etcd.
Take the target out of the cluster:
  saltern_flow.phase:
    - name: leave
    - require: [Drain the target]

# With `decommission`, also power it off.
Clean the target:
  saltern_flow.phase:
    - name: clean
    - require: [Take the target out of the cluster]

Check the cluster after the removal:
  saltern_flow.phase:
    - name: check
    - require: [Clean the target]

# With no requisite, this also runs after a failure, and says how to go on.
Remove a node:
  saltern_flow.ended:
    - name: removal
    - order: last
