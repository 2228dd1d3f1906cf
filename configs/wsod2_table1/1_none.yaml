# WSOD², Table 1: no cue.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_table1/1_none
WSOD:
  CUES: []
