# OICR, VOC 2012. Published: 37.9 mAP, 62.1 CorLoc.
_BASE_: oicr_voc.yaml
OUTPUT_DIR: output/oicr_voc12
DATASETS:
  TRAIN: [voc_2012_trainval]
  TEST: [voc_2012_test, voc_2012_trainval]
SOLVER:
  MAX_ITER: 160000
  STEPS: [80000]
