# The fast recipe with no splitting.
_BASE_: ../fast.yaml
OUTPUT_DIR: output/fast_ablation/7_no_splitting
WSOD:
  FAST:
    SPLIT_DISTANCE: 0.0
