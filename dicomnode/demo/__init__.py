"""The whole round trip on one machine: a scanner, a real node and a small PACS."""
