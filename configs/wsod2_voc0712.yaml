# WSOD², trained on VOC 07+12 and scored on 2007. Published: 56.0 mAP, 71.4 CorLoc.
_BASE_: wsod2_voc.yaml
OUTPUT_DIR: output/wsod2_voc0712
DATASETS:
  TRAIN: [voc_2007_trainval, voc_2012_trainval]
SOLVER:
  MAX_ITER: 160000
  STEPS: [80000]
