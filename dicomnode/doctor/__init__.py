"""Checking that a node can work on this machine, with these peers."""
