# WSOD², COCO 2014. Published: 22.7 mAP (AP at IoU 0.5), 10.8 AP.
_BASE_: wsod2_voc.yaml
OUTPUT_DIR: output/wsod2_coco14
DATASETS:
  TRAIN: [coco_2014_train]
  TEST: [coco_2014_val]
SOLVER:
  MAX_ITER: 360000
  STEPS: [180000]
