# The second experiment of MDGAN's supplement: digits from a noisy seed, with a manifold cluster for each digit.
# DIR holds MNIST's *-images-idx3-ubyte.gz and *-labels-idx1-ubyte.gz.
#   dicomnode mdgan train DIR --recipe config/recipes/mdgan-mnist-clusters.yaml --out clusters.safetensors
preset: digits-from-clusters
steps: 1500
