"""Training, exploring and evaluating MDGAN (Liu et al., arXiv:2011.13615)."""
