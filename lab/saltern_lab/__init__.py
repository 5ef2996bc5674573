"""A cluster of real systemd hosts on one machine."""
