# WSOD², Table 2: with the box regressor.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_table2/2_regression
WSOD:
  CUES: []
  REFINE:
    SEEDS: top
