"""Images in, images out: reading CT, kernels, networks, model files and writing derived CT."""
