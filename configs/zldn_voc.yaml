# ZLDN, model L, VOC 2007. Published: 47.6 mAP, 61.2 CorLoc.
_BASE_: Base-FastRCNN.yaml
OUTPUT_DIR: output/zldn_voc
WSOD:
  RECIPE: zigzag
  PROPOSALS:
    METHOD: edge-boxes
  ZLDN:
    FOLDS: 3
    MASK_RATIO: 0.1
  STAGES:
    WSDDN:  # trained as wsddn_voc.yaml is
      MODEL:
        ROI_HEADS:
          NAME: WSDDNROIHeads
      INPUT:
        MIN_SIZE_TRAIN: [480, 576, 688, 864, 1200]
        MAX_SIZE_TRAIN: 2000
      SOLVER:
        BASE_LR: 0.001
        EPOCHS: 0.0
      WSOD:
        NETWORK:
          STRIDE: 8
        REGIONS:
          SCORE_GAIN: 10.0
        WSDDN:
          TEMPERATURE: 2.0
          SPATIAL_WEIGHT: 0.0001
