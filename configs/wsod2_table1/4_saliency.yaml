# WSOD², Table 1: saliency.
_BASE_: ../Base-Ablation.yaml
OUTPUT_DIR: output/wsod2_table1/4_saliency
WSOD:
  CUES: [saliency]
  ALPHA:
    CURVE: constant
    VALUE: 1.0
