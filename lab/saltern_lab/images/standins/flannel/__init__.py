"""A stand-in for flanneld: the same flags, config and RBAC, and real routes."""
