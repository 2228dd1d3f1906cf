# ZLDN with VGG16, at a size for a CPU. docs/recipes.md explains each departure from the paper.
_BASE_: zldn_voc.yaml
OUTPUT_DIR: output/zldn_voc_cpu
MODEL:
  BACKBONE:
    FREEZE_AT: 7
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 16
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TRAIN: [375]
  MAX_SIZE_TRAIN: 500
  MIN_SIZE_TEST: 375
  MAX_SIZE_TEST: 500
TEST:
  VOTING:
    IOU: 0.5
SOLVER:
  IMS_PER_PASS: 4
  OPTIMIZER: adamw
  BASE_LR: 0.0003
  EPOCHS: 12.0
WSOD:
  CACHE_FROZEN: maps
  MIN_SCORE: 0.1  # the prior lowers the scores
  NETWORK:
    STRIDE: 8
    DROPOUT: 0.0
  REGIONS:
    LENGTH: 32.0
    SCORE_PRIOR: 0.35
  ZLDN:
    NEGATIVE_IOU: 0.0
    HEAT_THRESHOLD: 0.3
  PROPOSALS:
    METHOD: selective-search
    COUNT: 200
    MIN_SIDE: 24
  STAGES:
    WSDDN:
      INPUT:
        MIN_SIZE_TRAIN: [375]
        MAX_SIZE_TRAIN: 500
      SOLVER:
        EPOCHS: 14.0
        STEPS: [60000]
      WSOD:
        REGIONS:
          FEATURE_PRIOR: 0.1
