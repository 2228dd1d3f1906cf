# ZLDN, model S, VOC 2012. The paper has no figure for it.
_BASE_: zldn_s_voc.yaml
OUTPUT_DIR: output/zldn_s_voc12
DATASETS:
  TRAIN: [voc_2012_trainval]
  TEST: [voc_2012_test, voc_2012_trainval]
SOLVER:
  MAX_ITER: 160000
  STEPS: [80000]
