# The fast recipe with no pasting.
_BASE_: ../fast.yaml
OUTPUT_DIR: output/fast_ablation/6_no_pasting
WSOD:
  FAST:
    PASTE: 0.0
