# WSOD², Table 1: no cue. Published: 45.9 mAP.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_table1/1_none
WSOD:
  CUES: []
