# The fast recipe on the small scenes that `./run demo` generates.
_BASE_: fast.yaml
OUTPUT_DIR: output/demo
DATASETS:
  TRAIN: [voc_2012_train]
  TEST: [voc_2012_val]
INPUT:
  LONG_SIDE: 224
