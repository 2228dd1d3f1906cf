# WSOD², Table 1: colour contrast.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_table1/2_colour_contrast
WSOD:
  CUES: [colour-contrast]
  ALPHA:
    CURVE: constant
    VALUE: 1.0
