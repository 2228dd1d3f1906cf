# WSOD², trained on VOC 07+12 and scored on 2012. Published: 52.7 mAP, 72.2 CorLoc.
_BASE_: wsod2_voc12.yaml
OUTPUT_DIR: output/wsod2_voc0712_on_voc12
DATASETS:
  TRAIN: [voc_2007_trainval, voc_2012_trainval]
