"""The web console: pages and a JSON API over the node's records, in a process of its own."""
