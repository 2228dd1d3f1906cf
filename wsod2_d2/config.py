"""Every key that this project adds to Detectron2's config."""

from detectron2.config import CfgNode

import wsod2_d2.modeling  # noqa: F401  (fills the registries that the keys below name)


def add_wsod_config(cfg: CfgNode) -> None:
    # "sgd" or "adamw".
    cfg.SOLVER.OPTIMIZER = "sgd"
    # Images that one process holds at once. A larger batch is accumulated, to the same gradient.
    cfg.SOLVER.IMS_PER_PASS = 1
    # With AMP.ENABLED: "bfloat16", "float16", or "auto" for the best that the hardware runs fast.
    cfg.SOLVER.AMP.DTYPE = "auto"
    # Above 0, the schedule is this many passes over the data. MAX_ITER is then derived, and STEPS
    # and WARMUP_ITERS keep their proportion to it.
    cfg.SOLVER.EPOCHS = 0.0

    wsod = cfg.WSOD = CfgNode()
    # The list of stages: "end-to-end" (WSDDN, OICR, WSOD²).
    wsod.RECIPE = "end-to-end"
    # Where proposals, cue maps and frozen features go. Empty: $WSOD2_CACHE, or ~/.cache/wsod2_d2.
    wsod.CACHE_DIR = ""
    # Keep the frozen layers' output for each view. Needs every convolution frozen.
    wsod.CACHE_FROZEN = False
    # Photos of each test set to draw detections on.
    wsod.DRAWINGS = 24

    # The pretrained network, for `build_pretrained_backbone` and `PretrainedBoxHead`.
    # MODEL.BACKBONE.FREEZE_AT counts on through the box head: VGG16's fc6 and fc7 are 6 and 7.
    wsod.NETWORK = CfgNode()
    # timm's name of VGG16 or a ResNet, "alexnet", or "vgg-tiny" (untrained; for the tests).
    wsod.NETWORK.NAME = "vgg16.tv_in1k"
    # "pretrained" (downloaded once), a local file, or "random".
    wsod.NETWORK.WEIGHTS = "pretrained"
    # Of the last feature map. VGG16 takes 8 (no pool4, conv5 dilated) or 16; the others take 16.
    wsod.NETWORK.STRIDE = 8
    # After each fully connected layer that is trained, and before the predictors.
    wsod.NETWORK.DROPOUT = 0.5

    wsod.PROPOSALS = CfgNode()
    # "selective-search" or "edge-boxes".
    wsod.PROPOSALS.METHOD = "selective-search"
    # The most that a photo gets, best ranked first.
    wsod.PROPOSALS.COUNT = 2000
    # Shortest side, in pixels of the photo at a long side of 500 at most.
    wsod.PROPOSALS.MIN_SIDE = 16
    # OpenCV's structured-forest model for EdgeBoxes. Empty: edges that need no model.
    wsod.PROPOSALS.EDGE_MODEL = ""

    # Both act on a region's features where they leave the frozen layers.
    wsod.REGIONS = CfgNode()
    # Above 0, scale the features to this length.
    wsod.REGIONS.LENGTH = 0.0
    # Multiply them by "none"; by the proposal's "score" over the photo's best (as in WSDDN's
    # paper); or by its "rank", from 1 down to PRIOR_FLOOR.
    wsod.REGIONS.PRIOR = "none"
    wsod.REGIONS.PRIOR_FLOOR = 0.5

    wsod.REFINE = CfgNode()
    # K, and λ1 of Eq. 9.
    wsod.REFINE.BRANCHES = 3
    wsod.REFINE.LOSS_WEIGHT = 1.0
    # O_td: the score of the nearest "seed" (OICR), or the proposal's "own" (Eq. 5 as printed).
    wsod.REFINE.TOP_DOWN = "seed"
    # Seeds of a tagged class: the "top" box (OICR), or the "confident" ones (WSOD²).
    wsod.REFINE.SEEDS = "top"
    # T_conf, T_nms and T_iou.
    wsod.REFINE.SEED_SCORE = 0.7
    wsod.REFINE.SEED_NMS = 0.3
    wsod.REFINE.POSITIVE_IOU = 0.5

    # O_bu is the mean of these: "straddling", "colour-contrast", "edge-density", "saliency".
    wsod.CUES = ()

    wsod.ALPHA = CfgNode()
    # "polynomial" is 1 - (n / N) ** GAMMA, "cosine" is (1 + cos(πn / N)) / 2, "constant" is VALUE.
    wsod.ALPHA.CURVE = "polynomial"
    wsod.ALPHA.GAMMA = 1.0
    wsod.ALPHA.VALUE = 1.0
    # α is 0 for this many steps, or for a fortieth of the schedule if that is shorter.
    wsod.ALPHA.WARMUP_ITERS = 2000
