base:
  admin_master:
    - cluster
