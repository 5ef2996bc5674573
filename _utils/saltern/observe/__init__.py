"""The fleet, and what the hosts, etcd and the API really show."""
