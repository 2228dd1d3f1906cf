# ZLDN on frozen DINOv2 tokens, for a CPU.
_BASE_: Base-CPU.yaml
OUTPUT_DIR: output/zldn_voc_cpu
MODEL:
  ROI_HEADS:
    NAME: ZLDNROIHeads
    BATCH_SIZE_PER_IMAGE: 64
    POSITIVE_FRACTION: 0.25
SOLVER:
  BASE_LR: 0.002
  WEIGHT_DECAY: 0.3
  STEP_LIMITS: [200, 40000]
WSOD:
  RECIPE: zigzag
  STAGES:
    WSDDN:  # trained as wsddn_voc_cpu.yaml is
      MODEL:
        ROI_HEADS:
          NAME: WSDDNROIHeads
      SOLVER:
        BASE_LR: 0.004
        WEIGHT_DECAY: 1.0
        EPOCHS: 3.0
        STEP_LIMITS: [600, 40000]
      WSOD:
        REGIONS:
          SCORE_PRIOR: 0.1
        WSDDN:
          TEMPERATURE: 2.0
          SPATIAL_WEIGHT: 0.0001
