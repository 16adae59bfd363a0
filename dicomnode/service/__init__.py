"""The running node: one process that owns the records, and the child processes that do the work."""
