# OICR on frozen DINOv2 tokens, for a CPU.
_BASE_: Base-CPU.yaml
OUTPUT_DIR: output/oicr_voc_cpu
MODEL:
  ROI_HEADS:
    NAME: OICRROIHeads
SOLVER:
  EPOCHS: 6.0  # the branches learn from one another, so they need longer than WSDDN
