# One repair: fence a node that is down, replace it, or return it to service.
# `saltern.heal` watches the nodes, and runs this when a repair is due.

Plan the repair:
  saltern_flow.planned:
    - name: heal

# Run the fence hook and taint the Node, or lift that taint from a node that is back.
Fence the node:
  saltern_flow.phase:
    - name: fence
    - require: [Plan the repair]

# The steps of an ordinary removal, once `heal.replace_after` has run out.
Give its roles to a spare:
  saltern_flow.phase:
    - name: replace
    - require: [Fence the node]

Check the cluster after the repair:
  saltern_flow.phase:
    - name: check
    - require: [Give its roles to a spare]

# With no requisite, this also runs after a failure, and says how to go on.
Repair the cluster:
  saltern_flow.ended:
    - name: heal
    - order: last
