# The backbone, scales, schedule and test rule of WSOD² on VOC 2007, shared by its baselines.
SEED: 0
MODEL:
  META_ARCHITECTURE: WeakRCNN
  PIXEL_MEAN: [0.0, 0.0, 0.0]  # the backbone normalises as its weights expect
  PIXEL_STD: [1.0, 1.0, 1.0]
  PROPOSAL_GENERATOR:
    NAME: PrecomputedProposals
  BACKBONE:
    NAME: build_pretrained_backbone
    FREEZE_AT: 2
  ROI_HEADS:
    IN_FEATURES: [features]
    NMS_THRESH_TEST: 0.3
    SCORE_THRESH_TEST: 0.0
  ROI_BOX_HEAD:
    NAME: PretrainedBoxHead
    POOLER_RESOLUTION: 7
DATASETS:
  TRAIN: [voc_2007_trainval]
  TEST: [voc_2007_test, voc_2007_trainval]  # the papers give mAP on one, and CorLoc on the other
DATALOADER:
  FILTER_EMPTY_ANNOTATIONS: false
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: [480, 576, 688, 864, 1200]
  MAX_SIZE_TRAIN: 2000
  MIN_SIZE_TEST: 688
  MAX_SIZE_TEST: 2000
TEST:
  AUG:
    ENABLED: true
    MIN_SIZES: [480, 576, 688, 864, 1200]
    MAX_SIZE: 2000
    FLIP: true
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.001
  MOMENTUM: 0.9
  WEIGHT_DECAY: 0.0005
  MAX_ITER: 80000
  STEPS: [40000]
  WARMUP_ITERS: 0
  CHECKPOINT_PERIOD: 2000
  AMP:
    ENABLED: true
