"""``dicomnode convert``: survey a folder, then convert each series in a worker process."""
