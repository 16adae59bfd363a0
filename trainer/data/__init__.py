"""Finding, caching, splitting and sampling the slices that training and evaluation use."""
