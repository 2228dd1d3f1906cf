# The fast recipe with one threshold for all classes.
_BASE_: ../fast.yaml
OUTPUT_DIR: output/fast_ablation/9_no_edge_thresholds
WSOD:
  FAST:
    EDGE_FACTOR: 0.0
