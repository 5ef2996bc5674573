"""Flows on the master: observe, plan, act, verify."""
