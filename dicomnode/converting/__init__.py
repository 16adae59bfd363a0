"""Converting a parcel of files, as the command, the node and a cluster all do it."""
