# Replace the CAs, the service-account key and the encryption key. docs/access.md has the guide.

Plan the rotation:
  saltern_flow.planned:
    - name: rotate

Trust the new keys beside the old:
  saltern_flow.phase:
    - name: trust
    - require: [Plan the rotation]

Sign and encrypt with the new keys:
  saltern_flow.phase:
    - name: sign
    - require: [Trust the new keys beside the old]

Issue certificates from the new CAs:
  saltern_flow.phase:
    - name: reissue
    - require: [Sign and encrypt with the new keys]

Drop the old keys:
  saltern_flow.phase:
    - name: drop
    - require: [Issue certificates from the new CAs]

Check the cluster after the rotation:
  saltern_flow.phase:
    - name: check
    - require: [Drop the old keys]

# With no requisite, this also runs after a failure, and says how to go on.
Rotate the keys:
  saltern_flow.ended:
    - name: rotate
    - order: last
