"""`saltern.status`: how a cluster is, what is wrong with it, and what fixes that."""
