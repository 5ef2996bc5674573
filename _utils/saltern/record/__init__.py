"""What the master remembers about each cluster."""
