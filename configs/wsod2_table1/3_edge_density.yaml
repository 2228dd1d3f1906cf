# WSOD², Table 1: edge density.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_table1/3_edge_density
WSOD:
  CUES: [edge-density]
  ALPHA:
    CURVE: constant
    VALUE: 1.0
