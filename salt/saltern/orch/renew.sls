# Renew the certificates that are near their end, and change nothing else.

Plan the renewal:
  saltern_flow.planned:
    - name: renew

# One node at a time.
Restart each daemon with its new certificates:
  saltern_flow.phase:
    - name: renew
    - require: [Plan the renewal]

Check the cluster after the renewal:
  saltern_flow.phase:
    - name: check
    - require: [Restart each daemon with its new certificates]

# With no requisite, this also runs after a failure, and says how to go on.
Renew certificates:
  saltern_flow.ended:
    - name: renew
    - order: last
