"""What the master's scheduler runs unasked: snapshots, renewals and repairs."""
