DATALOADER:
  FILTER_EMPTY_ANNOTATIONS: false
  NUM_WORKERS: 0
DATASETS:
  TEST:
  - voc_2012_val
  TRAIN:
  - voc_2012_train
INPUT:
  FORMAT: RGB
  LONG_SIDE: 144
  MIN_SIZE_TEST: 64
  MIN_SIZE_TRAIN:
  - 64
  - 80
  RANDOM_FLIP: none
MODEL:
  BACKBONE:
    NAME: build_pretrained_backbone
  DEVICE: cpu
  META_ARCHITECTURE: WeakRCNN
  PIXEL_MEAN:
  - 0.0
  - 0.0
  - 0.0
  PROPOSAL_GENERATOR:
    NAME: PrecomputedProposals
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 7
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 24
    IN_FEATURES:
    - features
    NAME: LightROIHeads
    NUM_CLASSES: 3
    SCORE_THRESH_TEST: 0.0
OUTPUT_DIR: run
SEED: 0
SOLVER:
  AMP:
    DTYPE: auto
  BASE_LR: 0.003
  CHECKPOINT_PERIOD: 1000
  EPOCHS: 0.5
  IMS_PER_BATCH: 8
  IMS_PER_PASS: 8
  LR_SCHEDULER_NAME: WarmupCosineLR
  MAX_ITER: 4
  OPTIMIZER: adamw
  STEPS:
  - 2
  STEP_LIMITS:
  - 150
  - 150
  WARMUP_ITERS: 0
  WARMUP_SHARE: 0.0
  WEIGHT_DECAY: 0.3
TEST:
  AUG:
    MAX_SIZE: 2048
    MIN_SIZES:
    - 64
  INT8: true
  NESTED_FACTOR: 0.7
  TILES: auto
  VOTING:
    IOU: 0.0
    POWER: 1.0
WSOD:
  ALPHA:
    CURVE: polynomial
    GAMMA: 1.0
    VALUE: 1.0
    WARMUP_ITERS: 2000
  BOXES: ''
  CACHE_DIR: ''
  CACHE_FROZEN: maps
  CUES: []
  DATA:
    ABSENT_IF: []
    CHECK_TAGS: true
    CLASS_COLUMNS: []
    CLASS_LEVEL: 0
    IGNORE_COLUMNS: []
    KEEP_CLASSES: []
    NEGATIVES: []
    PHOTO_COLUMN: ''
    SKIP_BAD_PHOTOS: false
    TAGS_ONLY: false
    TAG_COLUMNS: []
    TAG_SEPARATOR: ''
  DRAWINGS: 1
  FAST:
    AREA_WEIGHT: 0.25
    BORDER_WEIGHT: 8.0
    CROWDS: 0.0
    DIFFUSIONS: 2
    DRAFT_SHARE: 0.4
    DROPOUT: 0.2
    EDGE_FACTOR: 1.6
    HEAD_WEIGHTS: pretrained
    PASTE: 0.5
    SEED_SHARE: 0.1
    SEED_THRESHOLD: 0.5
    SIDES:
    - 448
    - 784
    SIMILARITY: true
    SKIP_MISTAGGED: true
    SPLIT_DISTANCE: 4.0
    STUDENT: true
    VOTES: true
    WHOLE_OBJECTS: true
  LABEL_SCORE_SHARE: 0.7
  MIN_SCORE: 0.25
  NETWORK:
    DROPOUT: 0.5
    FC_RANKS: []
    NAME: test_vit2
    ONNX_RUNTIME: true
    SMOOTHING: 0.0
    STRIDE: 16
    WEIGHTS: random
  PROPOSALS:
    COUNT: 20
    EDGE_MODEL: ''
    FILE: ''
    METHOD: patch-regions
    MIN_SIDE: 16
  RECIPE: fast
  REFINE:
    BRANCHES: 3
    LOSS_WEIGHT: 1.0
    LR_FACTOR: 10.0
    POSITIVE_IOU: 0.5
    SEEDS: top
    SEED_NMS: 0.3
    SEED_SCORE: 0.7
    TOP_DOWN: seed
    TOP_SHARE: 0.15
    TOP_SHARE_IOU: 0.2
  REGIONS:
    FEATURES: pooled
    FEATURE_PRIOR: 0.0
    LENGTH: 0.0
    SCORE_GAIN: 0.0
    SCORE_PRIOR: 0.0
  REPORT: false
  STAGES:
    BOXES:
      INPUT:
        MIN_SIZE_TRAIN:
        - 64
      SOLVER:
        EPOCHS: 0.5
        STEP_LIMITS:
        - 3
        - 3
    ESTIMATE:
      INPUT:
        MIN_SIZE_TRAIN:
        - 64
      SOLVER:
        EPOCHS: 0.5
        IMS_PER_BATCH: 4
        STEP_LIMITS:
        - 3
        - 3
    HEAT:
      INPUT:
        MIN_SIZE_TRAIN:
        - 64
      MODEL:
        ROI_HEADS:
          NAME: HeatMapHeads
      SOLVER:
        EPOCHS: 0.5
        IMS_PER_BATCH: 16
        IMS_PER_PASS: 16
        STEP_LIMITS:
        - 100
        - 100
        WEIGHT_DECAY: 0.01
  TEACHER: ''
  WSDDN:
    SPATIAL_WEIGHT: 0.0
    TEMPERATURE: 1.0
  ZLDN:
    DIFFICULTY: meas
    FOLDS: 3
    HEAT_THRESHOLD: 0.5
    MASK_RATIO: 0.1
    NEGATIVE_IOU: 0.1
    WEIGHTED_LOSS: true
