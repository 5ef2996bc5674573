"""Runs any plan. Nothing here knows one flow from another."""
