"""Fitting kernel curves to paired slices, and adapting a model to a site."""
