# ZLDN, model L, VOC 2012. Published: 42.9 mAP, 61.5 CorLoc.
_BASE_: zldn_voc.yaml
OUTPUT_DIR: output/zldn_voc12
DATASETS:
  TRAIN: [voc_2012_trainval]
  TEST: [voc_2012_test, voc_2012_trainval]
SOLVER:
  MAX_ITER: 160000
  STEPS: [80000]
