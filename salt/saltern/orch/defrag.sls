# Give etcd's unused space back.

Plan the defragmentation:
  saltern_flow.planned:
    - name: defrag

# The leader last. Then disarm a NOSPACE alarm.
Defragment each member:
  saltern_flow.phase:
    - name: defragment
    - require: [Plan the defragmentation]

Check the cluster after the defragmentation:
  saltern_flow.phase:
    - name: check
    - require: [Defragment each member]

# With no requisite, this also runs after a failure, and says how to go on.
Defragment etcd:
  saltern_flow.ended:
    - name: defrag
    - order: last
