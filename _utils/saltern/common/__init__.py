"""The basics that the master and the nodes share. Minions get all of it."""
