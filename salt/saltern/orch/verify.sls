# Run the final check alone, with a Pod on every node.

Plan the verification:
  saltern_flow.planned:
    - name: verify

Check the cluster from every node:
  saltern_flow.phase:
    - name: check
    - require: [Plan the verification]

# With no requisite, this also runs after a failure, and says how to go on.
Verify the cluster:
  saltern_flow.ended:
    - name: verify
    - order: last
