"""Health, membership, snapshots, restore and maintenance of any etcd 3.4+ cluster."""
