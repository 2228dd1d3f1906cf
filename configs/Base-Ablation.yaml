# WSOD²'s ablations test at one scale.
_BASE_: wsod2_voc.yaml
TEST:
  AUG:
    ENABLED: false
