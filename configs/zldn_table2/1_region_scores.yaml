# ZLDN, Table 2: difficulty by region score.
_BASE_: ../zldn_s_voc.yaml
OUTPUT_DIR: output/zldn_table2/1_region_scores
WSOD:
  ZLDN:
    WEIGHTED_LOSS: false
    MASK_RATIO: 0.0
    DIFFICULTY: top-score
