# WSOD², Table 2: no component.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_table2/1_baseline
MODEL:
  ROI_HEADS:
    NAME: OICRROIHeads
WSOD:
  CUES: []
  REFINE:
    SEEDS: top
