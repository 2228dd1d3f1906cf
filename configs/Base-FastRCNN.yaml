# Fast R-CNN on mined boxes, with ZLDN's settings: one scale, stride 16, twelve epochs.
_BASE_: Base-VGG16.yaml
MODEL:
  ROI_HEADS:
    NAME: ZLDNROIHeads
    BATCH_SIZE_PER_IMAGE: 64
    POSITIVE_FRACTION: 0.25
INPUT:
  MIN_SIZE_TRAIN: [600]
  MAX_SIZE_TRAIN: 1000
  MIN_SIZE_TEST: 600
  MAX_SIZE_TEST: 1000
TEST:
  AUG:
    ENABLED: false
SOLVER:
  BASE_LR: 0.0001
  EPOCHS: 12.0  # STEPS is half of MAX_ITER, so the rate falls after six
WSOD:
  NETWORK:
    STRIDE: 16
