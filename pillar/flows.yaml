update:
  # How many workers are updated at once: a count, or a share such as '25%'.
  max_unavailable: 1

# In seconds.
timeouts:
  # A minion that does not respond for this long counts as down.
  silence: 10
  # Packages and downloads on one node.
  install: 900
  # One daemon's health check.
  service: 120
  # For a changed daemon to show that it does its job.
  gate: 60
  # One change of etcd's membership.
  etcd: 120
  drain: 300
  addons: 300
  # The final check.
  check: 120
  reboot: 600
  # One hook, on one minion.
  hook: 900
  # Any other step.
  step: 300

# The site's own states. Each entry is an SLS name, or {sls: NAME, node: MINION}.
hooks:
  before_join: []
  before_drain: []
  after_drain: []
  after_return: []
  after_removal: []
  after_flow: []
  # Makes sure that a node is off. It runs on another minion, and its success is the proof.
  fence: []

# Repairs with nobody there. The times are seconds for which a node has been not Ready and silent.
heal:
  enabled: false
  fence_after: 30
  # With null, no node is replaced.
  replace_after: 900

preflight:
  # Seconds by which a node's clock may differ from the master's.
  max_clock_skew: 5

check:
  # Runs the final check's short-lived Pods.
  image: registry.k8s.io/e2e-test-images/busybox:1.36.1-1
