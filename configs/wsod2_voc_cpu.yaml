# WSOD² with VGG16, at a size for a CPU. docs/recipes.md explains each departure from the paper.
_BASE_: wsod2_voc.yaml
OUTPUT_DIR: output/wsod2_voc_cpu
MODEL:
  BACKBONE:
    FREEZE_AT: 7
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TRAIN: [375]
  MAX_SIZE_TRAIN: 500
  MIN_SIZE_TEST: 375
  MAX_SIZE_TEST: 500
TEST:
  AUG:
    MIN_SIZES: [375]
    MAX_SIZE: 500
  VOTING:
    IOU: 0.3
    POWER: 0.5
SOLVER:
  IMS_PER_PASS: 4
  OPTIMIZER: adamw
  BASE_LR: 0.001
  EPOCHS: 20.0
  STEPS: [60000]  # three quarters of the way
WSOD:
  CACHE_FROZEN: maps
  MIN_SCORE: 0.1  # the prior lowers the scores
  NETWORK:
    DROPOUT: 0.0
  PROPOSALS:
    COUNT: 200
    MIN_SIDE: 24
  REGIONS:
    LENGTH: 32.0
    FEATURE_PRIOR: 0.1
    SCORE_PRIOR: 0.35
