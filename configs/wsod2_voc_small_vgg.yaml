# WSOD² on VGG16 in an hour or two of one core: a check of the full-size config's path and optimizer.
_BASE_: wsod2_voc.yaml
OUTPUT_DIR: output/wsod2_voc_small_vgg
MODEL:
  BACKBONE:
    FREEZE_AT: 5  # every convolution; fc6 and fc7 are trained
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TRAIN: [256]
  MAX_SIZE_TRAIN: 384
  MIN_SIZE_TEST: 256
  MAX_SIZE_TEST: 384
  RANDOM_FLIP: none
TEST:
  AUG:
    ENABLED: false
SOLVER:
  IMS_PER_PASS: 4
  MAX_ITER: 4000
  STEPS: [3000]
  CHECKPOINT_PERIOD: 500
WSOD:
  CACHE_FROZEN: maps
  NETWORK:
    FC_RANKS: [256, 256]
  PROPOSALS:
    COUNT: 300
