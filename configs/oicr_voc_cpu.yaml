# OICR on frozen DINOv2 tokens, for a CPU.
_BASE_: Base-CPU.yaml
OUTPUT_DIR: output/oicr_voc_cpu
MODEL:
  ROI_HEADS:
    NAME: OICRROIHeads
