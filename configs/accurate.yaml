# The fast recipe for those who have the time: DINOv2 ViT-B, and pictures of crowds to learn from.
_BASE_: fast.yaml
OUTPUT_DIR: output/accurate
SOLVER:
  BASE_LR: 0.002
  EPOCHS: 10.0
  STEP_LIMITS: [2000, 40000]  # its head starts from random weights
WSOD:
  NETWORK:
    NAME: vit_base_patch14_reg4_dinov2.lvd142m
  FAST:
    CROWDS: 0.25
  STAGES:
    HEAT:  # the first pseudo-boxes need the pretrained head, which reads ViT-S
      WSOD:
        NETWORK:
          NAME: vit_small_patch14_reg4_dinov2.lvd142m
