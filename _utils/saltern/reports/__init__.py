"""What runners answer without changing the cluster."""
