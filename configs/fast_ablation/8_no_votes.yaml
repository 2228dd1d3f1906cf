# The fast recipe with no votes.
_BASE_: ../fast.yaml
OUTPUT_DIR: output/fast_ablation/8_no_votes
WSOD:
  FAST:
    VOTES: false
