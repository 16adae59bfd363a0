# The paper's comparisons and ablations on the public data:
#   dicomnode compare config/recipes/comparison.yaml --out comparison
# Fifteen methods are trained, each for `minutes`. These sizes fit one CPU core; with a GPU, raise them
# towards the paper's width of 64 and patches of 128, and add --jobs to train several side by side.
minutes: 1
width: 8    # of the paper's network
patch: 64
batch: 2    # patches of each domain in a step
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
