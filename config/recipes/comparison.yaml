# The paper's comparisons and ablations on the public data:
#   dicomnode compare config/recipes/comparison.yaml --out comparison
# Fifteen methods are trained, each for `minutes`. On a GPU, add --jobs 24 to run all side by side.
minutes: 5
width: 16   # of the paper's network; the paper has 64. Use 8 on a CPU
batch: 4    # patches of each domain in a step
studies:
  # Truly unpaired: one patient for each kernel, and a third for the test.
  - name: ge
    soft: ${DICOMNODE_TEST_DATA}/ct/train/ge-e0001/STANDARD
    sharp: ${DICOMNODE_TEST_DATA}/ct/train/ge-e0003/LUNG
    pairs:
      - ${DICOMNODE_TEST_DATA}/ct/train/ge-e0001
      - ${DICOMNODE_TEST_DATA}/ct/train/ge-e0003
    test: ${DICOMNODE_TEST_DATA}/ct/test/ge-e0005
  # Three real domains. The same two patients are in the soft domain and in the test, with other slices.
  - name: philips
    soft:
      - ${DICOMNODE_TEST_DATA}/ct/train/philips-a0001/B
      - ${DICOMNODE_TEST_DATA}/ct/train/philips-a0126/B
    middle: ${DICOMNODE_TEST_DATA}/ct/train/philips-a0126/YB
    sharp: ${DICOMNODE_TEST_DATA}/ct/train/philips-a0001/L
    pairs: ${DICOMNODE_TEST_DATA}/ct/train/philips-a0001
    test:
      - ${DICOMNODE_TEST_DATA}/ct/test/philips-a0001
      - ${DICOMNODE_TEST_DATA}/ct/test/philips-a0126
