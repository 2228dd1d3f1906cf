# The fast recipe with no area prior.
_BASE_: ../fast.yaml
OUTPUT_DIR: output/fast_ablation/3_no_area_prior
WSOD:
  FAST:
    AREA_WEIGHT: 0.0
