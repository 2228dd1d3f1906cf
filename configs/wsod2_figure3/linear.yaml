# WSOD², Figure 3: α = 1 - n/N. Published: 50.3 mAP.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_figure3/linear
