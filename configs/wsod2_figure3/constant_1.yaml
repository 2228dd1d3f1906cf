# WSOD², Figure 3: α = 1.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_figure3/constant_1
WSOD:
  ALPHA:
    CURVE: constant
    VALUE: 1.0
