# The head that the fast recipe starts from. It learns from VOC's tags alone, in two generations.
# To make it again, run this twice, the first time with WSOD.FAST.HEAD_WEIGHTS random:
#   python train_net.py --config-file configs/pretrained_head.yaml OUTPUT_DIR RUN
#   cp RUN/models/train.safetensors wsod2_d2/fast/pretrained_head.safetensors
_BASE_: fast.yaml
OUTPUT_DIR: output/pretrained_head
DATASETS:
  TEST: []
SOLVER:
  EPOCHS: 10.0
WSOD:
  REPORT: false
  FAST:
    CROWDS: 0.4
