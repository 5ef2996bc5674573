# Take a node out of service for as long as you need, or with `end` bring it back.

Plan the maintenance:
  saltern_flow.planned:
    - name: maintenance

# Its Pods, the virtual address and etcd's leadership move away.
Take the node out of service:
  saltern_flow.phase:
    - name: drain
    - require: [Plan the maintenance]

# With `end`: give it what it has missed, pass the gates and lift the cordon.
Return the node to service:
  saltern_flow.phase:
    - name: return
    - require: [Take the node out of service]

Check the cluster after the maintenance:
  saltern_flow.phase:
    - name: check
    - require: [Return the node to service]

# With no requisite, this also runs after a failure, and says how to go on.
Begin or end a maintenance:
  saltern_flow.ended:
    - name: maintenance
    - order: last
