# WSOD², Figure 3: α = 1 - (n/N)^2. Its figure is in the plot alone, and under 50.3 mAP.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_figure3/power_2
WSOD:
  ALPHA:
    GAMMA: 2.0
