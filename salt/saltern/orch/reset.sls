# End the cluster, and leave every host fit for a new bootstrap.

Plan the reset:
  saltern_flow.planned:
    - name: reset

# It stays on the master.
Take a last snapshot:
  saltern_flow.phase:
    - name: snapshot
    - require: [Plan the reset]

Stop every node:
  saltern_flow.phase:
    - name: stop
    - require: [Take a last snapshot]

Clean every node:
  saltern_flow.phase:
    - name: clean
    - require: [Stop every node]

Check that nothing is left:
  saltern_flow.phase:
    - name: check
    - require: [Clean every node]

# With no requisite, this also runs after a failure, and says how to go on.
Reset the cluster:
  saltern_flow.ended:
    - name: reset
    - order: last
