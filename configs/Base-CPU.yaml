# The papers' methods for a CPU: frozen DINOv2 tokens, their region features, and their proposals.
_BASE_: Base-DINOv2.yaml
SOLVER:
  BASE_LR: 0.004
  WEIGHT_DECAY: 1.0
  WEIGHT_DECAY_BIAS: 0.0
  EPOCHS: 3.0
  STEP_LIMITS: [600, 40000]
WSOD:
  NETWORK:
    SMOOTHING: 0.5
  PROPOSALS:
    COUNT: 200
  REGIONS:
    FEATURES: tokens
    FEATURE_PRIOR: 0.08
