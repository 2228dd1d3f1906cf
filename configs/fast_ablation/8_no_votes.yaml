# The fast recipe with no dense regression.
_BASE_: ../fast.yaml
OUTPUT_DIR: output/fast_ablation/8_no_votes
WSOD:
  FAST:
    VOTES: false
