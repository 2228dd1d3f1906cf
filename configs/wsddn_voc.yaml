# WSDDN, VOC 2007. Published: 34.8 mAP, 53.5 CorLoc.
_BASE_: Base-VGG16.yaml
OUTPUT_DIR: output/wsddn_voc
MODEL:
  ROI_HEADS:
    NAME: WSDDNROIHeads
WSOD:
  MIN_SCORE: 0.1  # a class's scores sum to 1 at most
  PROPOSALS:
    METHOD: edge-boxes
  REGIONS:
    SCORE_GAIN: 10.0
  WSDDN:
    TEMPERATURE: 2.0
    SPATIAL_WEIGHT: 0.0001
