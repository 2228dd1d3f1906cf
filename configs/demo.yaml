# WSOD² with a tiny network trained from scratch, on the scenes that `./run demo` generates.
_BASE_: wsod2_voc.yaml
OUTPUT_DIR: output/demo
MODEL:
  BACKBONE:
    FREEZE_AT: 0
DATASETS:
  TRAIN: [voc_2012_train]
  TEST: [voc_2012_val]
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TRAIN: [96, 112, 128]
  MIN_SIZE_TEST: 112
TEST:
  AUG:
    ENABLED: false
SOLVER:
  IMS_PER_PASS: 4
  OPTIMIZER: adamw
  BASE_LR: 0.0005
  MAX_ITER: 500
  STEPS: [400]
  AMP:
    ENABLED: false
WSOD:
  NETWORK:
    NAME: vgg-tiny
    WEIGHTS: random
    DROPOUT: 0.1
  PROPOSALS:
    COUNT: 60
  REGIONS:
    FEATURE_PRIOR: 0.1
