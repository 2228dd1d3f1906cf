# WSOD², VOC 2012. Published: 47.2 mAP, 71.9 CorLoc.
_BASE_: wsod2_voc.yaml
OUTPUT_DIR: output/wsod2_voc12
DATASETS:
  TRAIN: [voc_2012_trainval]
  TEST: [voc_2012_test, voc_2012_trainval]
SOLVER:
  MAX_ITER: 160000
  STEPS: [80000]
