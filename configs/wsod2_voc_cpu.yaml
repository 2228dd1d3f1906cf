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
    ENABLED: false
SOLVER:
  IMS_PER_PASS: 4
  EPOCHS: 20
  STEPS: [60000]
  BASE_LR: 0.01
WSOD:
  CACHE_FROZEN: regions
  PROPOSALS:
    COUNT: 300
    MIN_SIDE: 24
  REGIONS:
    LENGTH: 32.0
    PRIOR: rank
