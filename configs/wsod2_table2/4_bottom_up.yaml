# WSOD², Table 2: with bottom-up evidence.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_table2/4_bottom_up
WSOD:
  ALPHA:
    CURVE: constant
    VALUE: 1.0
