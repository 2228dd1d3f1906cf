# WSOD² on frozen DINOv2 tokens, for a CPU.
_BASE_: oicr_voc_cpu.yaml
OUTPUT_DIR: output/wsod2_voc_cpu
MODEL:
  ROI_HEADS:
    NAME: WSOD2ROIHeads
  ROI_BOX_HEAD:
    BBOX_REG_LOSS_WEIGHT: 0.3  # λ2
WSOD:
  CUES: [straddling]
  REFINE:
    SEEDS: confident
