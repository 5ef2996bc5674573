"""A stand-in for Dex: the same config and RBAC, and real ID tokens."""
