"""From a matched series to its derived images."""
