# WSOD², Table 1: straddling.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_table1/5_straddling
WSOD:
  CUES: [straddling]
  ALPHA:
    CURVE: constant
    VALUE: 1.0
