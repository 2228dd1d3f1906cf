# ZLDN, Table 2: difficulty by mEAS.
_BASE_: ../zldn_s_voc.yaml
OUTPUT_DIR: output/zldn_table2/2_meas
WSOD:
  ZLDN:
    WEIGHTED_LOSS: false
    MASK_RATIO: 0.0
