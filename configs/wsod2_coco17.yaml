# WSOD², COCO 2017, on the schedule for 2014. The paper has no figure for it.
_BASE_: wsod2_coco14.yaml
OUTPUT_DIR: output/wsod2_coco17
DATASETS:
  TRAIN: [coco_2017_train]
  TEST: [coco_2017_val]
