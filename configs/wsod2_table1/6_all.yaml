# WSOD², Table 1: the mean of the four cues.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_table1/6_all
WSOD:
  CUES: [colour-contrast, edge-density, saliency, straddling]
  ALPHA:
    CURVE: constant
    VALUE: 1.0
