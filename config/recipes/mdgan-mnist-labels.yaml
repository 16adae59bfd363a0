# The first experiment of MDGAN's supplement: digits from a one-hot label, with one manifold cluster.
# DIR holds MNIST's *-images-idx3-ubyte.gz and *-labels-idx1-ubyte.gz.
#   dicomnode mdgan train DIR --recipe config/recipes/mdgan-mnist-labels.yaml --out labels.safetensors
preset: digits-from-labels
steps: 1500
