"""Image quality as a medical physicist measures it: noise power and modulation transfer."""
