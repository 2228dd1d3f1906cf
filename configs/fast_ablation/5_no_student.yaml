# The fast recipe with no student.
_BASE_: ../fast.yaml
OUTPUT_DIR: output/fast_ablation/5_no_student
WSOD:
  FAST:
    STUDENT: false
