# WSOD², Table 2: with NMS mining.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_table2/3_nms
WSOD:
  CUES: []
