# WSOD² with ResNet-50, VOC 2007. The paper has no figure for it.
_BASE_: wsod2_voc.yaml
OUTPUT_DIR: output/wsod2_r50_voc
WSOD:
  NETWORK:
    NAME: resnet50.a1_in1k
    STRIDE: 16
    DROPOUT: 0.0
