# The fast recipe with no diffusion.
_BASE_: ../fast.yaml
OUTPUT_DIR: output/fast_ablation/4_no_diffusion
WSOD:
  FAST:
    DIFFUSIONS: 0
