"""From an acknowledged file to a complete series."""
