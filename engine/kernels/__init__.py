"""Kernel names, targets, and the choice of a conversion."""
