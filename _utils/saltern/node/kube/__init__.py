"""What Saltern does to a running cluster, all through kubectl."""
