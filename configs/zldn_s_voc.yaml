# ZLDN, model S, VOC 2007. Published: 40.7 mAP, 57.8 CorLoc.
_BASE_: zldn_voc.yaml
OUTPUT_DIR: output/zldn_s_voc
MODEL:
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 6
  BACKBONE:
    FREEZE_AT: 0
WSOD:
  NETWORK:
    NAME: alexnet
  STAGES:
    WSDDN:
      WSOD:
        NETWORK:
          STRIDE: 16
