# WSDDN on frozen DINOv2 tokens, for a CPU.
_BASE_: Base-CPU.yaml
OUTPUT_DIR: output/wsddn_voc_cpu
MODEL:
  ROI_HEADS:
    NAME: WSDDNROIHeads
WSOD:
  MIN_SCORE: 0.1  # a class's scores sum to 1 at most
  REGIONS:
    SCORE_PRIOR: 0.1
  WSDDN:
    TEMPERATURE: 2.0
    SPATIAL_WEIGHT: 0.0001
