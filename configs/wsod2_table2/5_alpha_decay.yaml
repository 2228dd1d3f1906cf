# WSOD², Table 2: with α decay.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_table2/5_alpha_decay
