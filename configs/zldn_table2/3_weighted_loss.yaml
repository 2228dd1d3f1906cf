# ZLDN, Table 2: with the weighted loss.
_BASE_: ../zldn_s_voc.yaml
OUTPUT_DIR: output/zldn_table2/3_weighted_loss
WSOD:
  ZLDN:
    MASK_RATIO: 0.0
