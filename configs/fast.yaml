# The default recipe: small heads on a frozen, self-supervised backbone that runs once a photo.
_BASE_: Base-VGG16.yaml
OUTPUT_DIR: output/fast
MODEL:
  ROI_HEADS:
    NAME: LightROIHeads
    BATCH_SIZE_PER_IMAGE: 24
    NMS_THRESH_TEST: 0.5
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  LONG_SIDE: 448
  RANDOM_FLIP: none  # a mirrored view would run the backbone twice
TEST:
  NESTED_FACTOR: 0.7
  AUG:
    ENABLED: false
    MIN_SIZES: [336, 448]
    MAX_SIZE: 672
SOLVER:
  OPTIMIZER: adamw
  BASE_LR: 0.003
  WEIGHT_DECAY: 0.3
  LR_SCHEDULER_NAME: WarmupCosineLR
  IMS_PER_BATCH: 8
  IMS_PER_PASS: 8
  EPOCHS: 10.0
  STEP_LIMITS: [600, 40000]
  WARMUP_ITERS: 2400  # 3% of the way
  CHECKPOINT_PERIOD: 1000
WSOD:
  RECIPE: fast
  MIN_SCORE: 0.25
  CACHE_FROZEN: maps
  NETWORK:
    NAME: vit_small_patch14_reg4_dinov2.lvd142m
    STRIDE: 14
  PROPOSALS:
    METHOD: feature-regions
    COUNT: 300
  FAST:
    SEED_THRESHOLD: 0.5
    SEED_SHARE: 0.1
    EDGE_FACTOR: 1.6
    SPLIT_DISTANCE: 4.3
    VOTES: true
    PASTE: 0.5
  STAGES:
    HEAT:
      MODEL:
        ROI_HEADS:
          NAME: HeatMapHeads
      SOLVER:
        WEIGHT_DECAY: 0.01
        IMS_PER_BATCH: 16
        IMS_PER_PASS: 16
        EPOCHS: 3.0
        STEP_LIMITS: [500, 10000]
