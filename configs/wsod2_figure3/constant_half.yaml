# WSOD², Figure 3: α = 0.5. Its figure is in the plot alone, and under 50.3 mAP.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_figure3/constant_half
WSOD:
  ALPHA:
    CURVE: constant
    VALUE: 0.5
