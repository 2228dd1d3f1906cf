# A Fast R-CNN on the boxes of a finished run: add WSOD.TEACHER path/to/run. No published figure.
_BASE_: Base-FastRCNN.yaml
OUTPUT_DIR: output/retrain_voc
SOLVER:
  BASE_LR: 0.001
WSOD:
  RECIPE: retrain
