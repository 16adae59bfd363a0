"""Measuring converted images against real ones."""
