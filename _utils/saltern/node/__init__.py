"""What runs on nodes. Minions get all of it."""
