# The fast recipe with no border prior.
_BASE_: ../fast.yaml
OUTPUT_DIR: output/fast_ablation/2_no_border_prior
WSOD:
  FAST:
    BORDER_WEIGHT: 0.0
