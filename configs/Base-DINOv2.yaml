# Small heads on a frozen, self-supervised backbone, which runs once a photo and is cached.
_BASE_: Base-WeakRCNN.yaml
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  LONG_SIDE: 448
  RANDOM_FLIP: none  # a mirrored view would run the backbone twice
TEST:
  AUG:
    MIN_SIZES: []  # they follow INPUT.LONG_SIDE
    MAX_SIZE: 2048
SOLVER:
  OPTIMIZER: adamw
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_SHARE: 0.03
  STEPS: []
  IMS_PER_BATCH: 8
  IMS_PER_PASS: 8
  CHECKPOINT_PERIOD: 1000
WSOD:
  CACHE_FROZEN: maps
  NETWORK:
    NAME: vit_small_patch14_reg4_dinov2.lvd142m
    STRIDE: 14
  PROPOSALS:
    METHOD: feature-regions
    COUNT: 300
