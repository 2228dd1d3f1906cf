# What every recipe shares.
SEED: 0
MODEL:
  META_ARCHITECTURE: WeakRCNN
  PIXEL_MEAN: [0.0, 0.0, 0.0]  # the backbone normalises as its weights expect
  PIXEL_STD: [1.0, 1.0, 1.0]
  PROPOSAL_GENERATOR:
    NAME: PrecomputedProposals
  BACKBONE:
    NAME: build_pretrained_backbone
  ROI_HEADS:
    IN_FEATURES: [features]
    NMS_THRESH_TEST: 0.3
    SCORE_THRESH_TEST: 0.0
DATASETS:
  TRAIN: [voc_2007_trainval]
  TEST: [voc_2007_test, voc_2007_trainval]  # the papers give mAP on one, and CorLoc on the other
DATALOADER:
  FILTER_EMPTY_ANNOTATIONS: false
INPUT:
  FORMAT: RGB
SOLVER:
  WARMUP_ITERS: 0
  AMP:
    ENABLED: true
