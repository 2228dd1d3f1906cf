# OICR with MIST's top-percent seeds, VOC 2007. It has MIST's miner alone, so no published figure.
_BASE_: oicr_voc.yaml
OUTPUT_DIR: output/oicr_mist_voc
WSOD:
  REFINE:
    SEEDS: top-percent
