# No minion is matched in `base`.
prod:
  '*':
    - site
