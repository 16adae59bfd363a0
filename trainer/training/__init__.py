"""Training a generator, on pairs or adversarially without them."""
