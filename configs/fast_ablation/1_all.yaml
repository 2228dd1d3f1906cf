# The fast recipe with every part.
_BASE_: ../fast.yaml
OUTPUT_DIR: output/fast_ablation/1_all
