# WSOD² with ResNet-18, VOC 2007. The paper has no figure for it.
_BASE_: wsod2_voc.yaml
OUTPUT_DIR: output/wsod2_r18_voc
WSOD:
  NETWORK:
    NAME: resnet18.a1_in1k
    STRIDE: 16
    DROPOUT: 0.0
