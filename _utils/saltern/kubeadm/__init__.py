"""A cluster that kubeadm built: what it shows, its pillar, and what would stop an adoption."""
