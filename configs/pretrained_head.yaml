# The head that the fast recipe starts from. It learns from VOC's tags alone. To make it again:
#   python train_net.py --config-file configs/pretrained_head.yaml
#   cp output/pretrained_head/models/train.safetensors wsod2_d2/fast/pretrained_head.safetensors
_BASE_: fast.yaml
OUTPUT_DIR: output/pretrained_head
DATASETS:
  TEST: []
WSOD:
  REPORT: false
  FAST:
    HEAD_WEIGHTS: random
