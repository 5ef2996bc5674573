"""`saltern.care`: the snapshots and renewals that the master's scheduler runs unasked."""
