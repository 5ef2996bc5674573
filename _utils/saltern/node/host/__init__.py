"""What runs on a node: looking at it, making its keys, and stamping what works."""
