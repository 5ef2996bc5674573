"""What Saltern does to a running cluster, all through kubectl on the admin node."""
