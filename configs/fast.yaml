# The default recipe: heat maps from tags, pseudo-boxes from heat maps, then a small detector.
_BASE_: Base-DINOv2.yaml
OUTPUT_DIR: output/fast
MODEL:
  ROI_HEADS:
    NAME: LightROIHeads
    BATCH_SIZE_PER_IMAGE: 24
    NMS_THRESH_TEST: 0.5
TEST:
  NESTED_FACTOR: 0.7
  INT8: true
SOLVER:
  BASE_LR: 0.003
  WEIGHT_DECAY: 0.3
  EPOCHS: 6.0
  STEP_LIMITS: [600, 40000]
WSOD:
  RECIPE: fast
  MIN_SCORE: 0.25
  PROPOSALS:
    METHOD: patch-regions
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
        STEP_LIMITS: [400, 10000]
    BOXES:  # with --boxes: the head that learns from the boxed photos alone
      SOLVER:
        EPOCHS: 10.0
        STEP_LIMITS: [150, 2000]
    ESTIMATE:  # two such heads, each on half of those photos
      SOLVER:
        IMS_PER_BATCH: 4
        EPOCHS: 5.0
        STEP_LIMITS: [100, 1000]
