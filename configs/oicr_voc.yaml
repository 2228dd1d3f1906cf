# OICR, VOC 2007. Published: 41.2 mAP, 60.6 CorLoc.
_BASE_: Base-VGG16.yaml
OUTPUT_DIR: output/oicr_voc
MODEL:
  ROI_HEADS:
    NAME: OICRROIHeads
