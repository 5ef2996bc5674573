"""The desired state, the steps that lead to it, and their order."""
