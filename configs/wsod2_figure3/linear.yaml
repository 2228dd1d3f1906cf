# WSOD², Figure 3: α = 1 - n/N.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_figure3/linear
