"""Converting on a Ray cluster: its address, the connection to it, and the task that runs there."""
