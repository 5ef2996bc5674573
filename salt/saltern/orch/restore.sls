# Start etcd again from a snapshot, or bring back only the record.

Plan the restore:
  saltern_flow.planned:
    - name: restore

# Rebuilt hosts are installed first. A `record_only` restore does all its work here.
Save the data that is replaced:
  saltern_flow.phase:
    - name: save
    - require: [Plan the restore]

# Unpack the snapshot on every member, stop the control plane and swap the data.
Replace etcd's data:
  saltern_flow.phase:
    - name: replace
    - require: [Save the data that is replaced]

Start the cluster again:
  saltern_flow.phase:
    - name: start
    - require: [Replace etcd's data]

Check the cluster after the restore:
  saltern_flow.phase:
    - name: check
    - require: [Start the cluster again]

# With no requisite, this also runs after a failure, and says how to go on.
Restore the cluster:
  saltern_flow.ended:
    - name: restore
    - order: last
