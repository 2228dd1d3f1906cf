# WSOD², VOC 2007. Published: 53.6 mAP, 69.5 CorLoc.
_BASE_: Base-VGG16.yaml
OUTPUT_DIR: output/wsod2_voc
MODEL:
  ROI_HEADS:
    NAME: WSOD2ROIHeads
  ROI_BOX_HEAD:
    BBOX_REG_LOSS_WEIGHT: 0.3  # λ2
WSOD:
  CUES: [straddling]
  REFINE:
    SEEDS: confident
