"""Observing and changing the membership of any etcd 3.4+ cluster, through its JSON gateway."""
