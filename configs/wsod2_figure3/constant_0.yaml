# WSOD², Figure 3: α = 0.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_figure3/constant_0
WSOD:
  ALPHA:
    CURVE: constant
    VALUE: 0.0
