# ZLDN with VGG16, at a size for a CPU. docs/recipes.md explains each departure from the paper.
_BASE_: zldn_voc.yaml
OUTPUT_DIR: output/zldn_voc_cpu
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
  VOTING:
    IOU: 0.3
    POWER: 0.5
SOLVER:
  IMS_PER_PASS: 4
  OPTIMIZER: adamw
  BASE_LR: 0.001
  EPOCHS: 4
WSOD:
  CACHE_FROZEN: regions
  NETWORK:
    STRIDE: 8
    DROPOUT: 0.0
  REGIONS:
    LENGTH: 32.0
    SCORE_PRIOR: 0.35
  ZLDN:
    NEGATIVE_IOU: 0.0
  PROPOSALS:
    METHOD: selective-search
    COUNT: 200
    MIN_SIDE: 24
  STAGES:
    WSDDN:
      INPUT:
        MIN_SIZE_TRAIN: [375]
        MAX_SIZE_TRAIN: 500
      TEST:
        VOTING:
          IOU: 0.0
      SOLVER:
        EPOCHS: 20
        STEPS: [60000]
      WSOD:
        REGIONS:
          FEATURE_PRIOR: 0.1
