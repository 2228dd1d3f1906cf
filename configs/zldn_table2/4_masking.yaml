# ZLDN, Table 2: with masking.
_BASE_: ../zldn_s_voc.yaml
OUTPUT_DIR: output/zldn_table2/4_masking
