"""What the node remembers: the data folder, the database, the audit trail, and reports on them."""
