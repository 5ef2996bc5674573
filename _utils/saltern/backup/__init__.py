"""Snapshots on the Salt master: etcd's data together with the record that makes it usable."""
