"""Every key that this project adds to Detectron2's config."""

from detectron2.config import CfgNode

from wsod2_d2.config.data_keys import data_keys


def add_keys(cfg: CfgNode) -> None:
    # "sgd" or "adamw".
    cfg.SOLVER.OPTIMIZER = "sgd"
    # Images that one process holds at once. A larger batch is accumulated, to the same gradient.
    cfg.SOLVER.IMS_PER_PASS = 1
    # With AMP.ENABLED: "bfloat16", "float16", or "auto" for the best that the hardware runs fast.
    cfg.SOLVER.AMP.DTYPE = "auto"
    # Above 0, the schedule is this many passes over the data. MAX_ITER is then derived, and STEPS
    # keep their proportion to it.
    cfg.SOLVER.EPOCHS = 0.0
    # With EPOCHS, and WARMUP_ITERS at 0: the share of the steps over which the rate warms up.
    cfg.SOLVER.WARMUP_SHARE = 0.0
    # The fewest and the most steps that EPOCHS may come to.
    cfg.SOLVER.STEP_LIMITS = ()
    # Above 0, photos are scaled to this long side, in whole cells of the feature map, in place of
    # the MIN_SIZE and MAX_SIZE keys. With no MIN_SIZES, TEST.AUG then tests at 1 and 4/3 times it.
    cfg.INPUT.LONG_SIDE = 0

    # Box voting. Above 0, a detection moves to the mean of the boxes that overlap it by more
    # than IOU, each weighted by its score to this POWER.
    cfg.TEST.VOTING = CfgNode()
    cfg.TEST.VOTING.IOU = 0.0
    cfg.TEST.VOTING.POWER = 1.0
    # Scales the score of a detection that is mostly inside or around a better one of its class.
    cfg.TEST.NESTED_FACTOR = 1.0
    # Whether a large photo is also seen in tiles: "auto" (where there are signs of small
    # objects), "always" or "never".
    cfg.TEST.TILES = "auto"
    # On a CPU, DINOv2 ViT-S sees new photos in int8, with fewer keys in half of its blocks.
    cfg.TEST.INT8 = False

    wsod = cfg.WSOD = CfgNode()
    # The list of stages: "end-to-end" (WSDDN, OICR, WSOD²), "zigzag" (ZLDN), "fast", or "retrain"
    # (a Fast R-CNN on TEACHER's boxes).
    wsod.RECIPE = "end-to-end"
    # A finished run: the one to retrain from, or a WSDDN that stands in for ZLDN's first stage.
    wsod.TEACHER = ""
    # Any data with boxes for some of the training photos, for the fast recipe to learn from.
    wsod.BOXES = ""
    # Any keys that differ for one stage, WSDDN, HEAT, BOXES or ESTIMATE: as in
    # STAGES.WSDDN.SOLVER.BASE_LR.
    wsod.STAGES = CfgNode(new_allowed=True)
    # Where proposals, cue maps and frozen features go. Empty: $WSOD2_CACHE, or ~/.cache/wsod2_d2.
    wsod.CACHE_DIR = ""
    # With the whole backbone frozen, keep each view's feature "maps" in the cache. Or "none".
    wsod.CACHE_FROZEN = "none"
    # `wsod2 predict` and `Detector` keep detections from this score up. Scoring keeps all.
    wsod.MIN_SCORE = 0.3
    # Photos of each test set to draw detections on.
    wsod.DRAWINGS = 24
    # Draw the contact sheets, and write report.html, at the end of training.
    wsod.REPORT = True

    wsod.DATA = data_keys()

    # The pretrained network, for `build_pretrained_backbone` and `PretrainedBoxHead`.
    # MODEL.BACKBONE.FREEZE_AT counts on through the box head: VGG16's fc6 and fc7 are 6 and 7.
    wsod.NETWORK = CfgNode()
    # timm's name of VGG16, a ResNet or a ViT; "alexnet"; or "vgg-tiny" (untrained, for tests).
    wsod.NETWORK.NAME = "vgg16.tv_in1k"
    # "pretrained" (downloaded once), a local file, or "random".
    wsod.NETWORK.WEIGHTS = "pretrained"
    # Of the last feature map. VGG16 takes 8 (no pool4, conv5 dilated) or 16, a ViT its patch
    # size, and the others 16.
    wsod.NETWORK.STRIDE = 8
    # In a pretrained box head: after each layer that is trained, and before the predictors.
    wsod.NETWORK.DROPOUT = 0.5
    # A ViT's tokens move this share of the way to the mean of the tokens that are like them.
    wsod.NETWORK.SMOOTHING = 0.0
    # Two ranks, to which VGG16's or AlexNet's fc6 and fc7 are factored by SVD. Empty: whole.
    wsod.NETWORK.FC_RANKS = ()
    # A frozen ViT that runs in float32 on a CPU does so in ONNX Runtime. Off: in torch.
    wsod.NETWORK.ONNX_RUNTIME = True

    wsod.PROPOSALS = CfgNode()
    # "selective-search", "edge-boxes" or, from a frozen ViT's tokens, "feature-regions" (which
    # follow the photo's edges too) or "patch-regions" (which ONNX can make).
    wsod.PROPOSALS.METHOD = "selective-search"
    # The most that a photo gets, best ranked first.
    wsod.PROPOSALS.COUNT = 2000
    # Not for those from tokens: the shortest side, in pixels at a long side of 500 at most.
    wsod.PROPOSALS.MIN_SIDE = 16
    # A file from `wsod2 proposals`. It serves training and scoring; `predict` uses METHOD.
    wsod.PROPOSALS.FILE = ""
    # OpenCV's structured-forest model for EdgeBoxes. Empty: edges that need no model.
    wsod.PROPOSALS.EDGE_MODEL = ""

    wsod.REGIONS = CfgNode()
    # What the papers' predictors read: "pooled" by RoIPool and the box head, or a ViT's "tokens".
    wsod.REGIONS.FEATURES = "pooled"
    # Pooled features are multiplied by 1 + this x the proposal's score. WSDDN's own code has 10.
    wsod.REGIONS.SCORE_GAIN = 0.0
    # Above 0, a region's features are scaled to this length where they leave the frozen layers.
    wsod.REGIONS.LENGTH = 0.0
    # A proposal's prior is its score over its photo's best. WSDDN's two streams see the features
    # times the prior to this power.
    wsod.REGIONS.FEATURE_PRIOR = 0.0
    # Scores are multiplied by the prior to this power, in mining and in tests.
    wsod.REGIONS.SCORE_PRIOR = 0.0

    # What the published WSDDN has, and the one inside OICR and WSOD² has not.
    wsod.WSDDN = CfgNode()
    # Of the detection stream's softmax.
    wsod.WSDDN.TEMPERATURE = 1.0
    # The weight of the spatial regulariser.
    wsod.WSDDN.SPATIAL_WEIGHT = 0.0

    wsod.REFINE = CfgNode()
    # K, and λ1 of Eq. 9.
    wsod.REFINE.BRANCHES = 3
    wsod.REFINE.LOSS_WEIGHT = 1.0
    # The branches learn at this multiple of the rate, as in OICR's and WSOD²'s released code.
    wsod.REFINE.LR_FACTOR = 10.0
    # O_td: the score of the nearest "seed" (OICR), or the proposal's "own" (Eq. 5 as printed).
    # Boxes regress to that seed, or with "own" to the neighbour that Eq. 7 names.
    wsod.REFINE.TOP_DOWN = "seed"
    # Seeds of a tagged class: the "top" box (OICR), the "confident" ones (WSOD²), or the
    # "top-percent" (MIST).
    wsod.REFINE.SEEDS = "top"
    # T_conf, T_nms and T_iou.
    wsod.REFINE.SEED_SCORE = 0.7
    wsod.REFINE.SEED_NMS = 0.3
    wsod.REFINE.POSITIVE_IOU = 0.5
    # MIST's share of the boxes, and the IoU from which a better one drops a box.
    wsod.REFINE.TOP_SHARE = 0.15
    wsod.REFINE.TOP_SHARE_IOU = 0.2

    # O_bu is the mean of these: "straddling", "colour-contrast", "edge-density", "saliency".
    wsod.CUES = ()

    wsod.ALPHA = CfgNode()
    # "polynomial" is 1 - (n / N) ** GAMMA, "cosine" is (1 + cos(πn / N)) / 2, "constant" is VALUE.
    wsod.ALPHA.CURVE = "polynomial"
    wsod.ALPHA.GAMMA = 1.0
    wsod.ALPHA.VALUE = 1.0
    # α is 0 for this many steps, or for a fortieth of the schedule if that is shorter.
    wsod.ALPHA.WARMUP_ITERS = 2000

    wsod.ZLDN = CfgNode()
    # K. Each fold trains for SOLVER.EPOCHS.
    wsod.ZLDN.FOLDS = 3
    # What ranks the (image, class) pairs: "meas", or the "top-score" of a region.
    wsod.ZLDN.DIFFICULTY = "meas"
    # T, which cuts the heat map of Eq. 7.
    wsod.ZLDN.HEAT_THRESHOLD = 0.5
    # Eq. 8.
    wsod.ZLDN.WEIGHTED_LOSS = True
    # τ, the masked share of a mined box. 0 turns masking off.
    wsod.ZLDN.MASK_RATIO = 0.1
    # A proposal is a negative from this IoU with a mined box, up to ROI_HEADS.IOU_THRESHOLDS.
    wsod.ZLDN.NEGATIVE_IOU = 0.1

    # The fast recipe.
    wsod.FAST = CfgNode()
    # The usual INPUT.LONG_SIDE, and the one that a run takes in its place if some classes are small
    # and the photos have the pixels. Any other INPUT.LONG_SIDE, or an empty list, is kept.
    wsod.FAST.SIDES = (448, 784)
    # Leave out of training the photos that look like another class than their tag.
    wsod.FAST.SKIP_MISTAGGED = True
    # A class takes the pretrained head's boxes, if its heat lies on objects that the head knows.
    wsod.FAST.WHOLE_OBJECTS = True
    # The heat maps' priors: that the border is background, and that objects are no larger than
    # they must be. Past 4,000 photos, the area prior fades in proportion.
    wsod.FAST.BORDER_WEIGHT = 8.0
    wsod.FAST.AREA_WEIGHT = 0.25
    # Rounds of spreading heat between patches that look alike.
    wsod.FAST.DIFFUSIONS = 2
    # Take the heat from a small network that learns the linear probe's diffused maps.
    wsod.FAST.STUDENT = True
    # A pseudo-box surrounds a component of the heat map above this share of its peak, if the
    # component has this share of the largest one's area.
    wsod.FAST.SEED_THRESHOLD = 0.5
    wsod.FAST.SEED_SHARE = 0.1
    # Above 0, a class's threshold may be lower: this multiple of the threshold at which its masks'
    # edges follow the strongest feature contrast.
    wsod.FAST.EDGE_FACTOR = 1.6
    # Above 0, a component is split where its patches' instance embeddings lie this far apart, in
    # standard deviations of one object's.
    wsod.FAST.SPLIT_DISTANCE = 4.0
    # Above 0, a draft detector trains for this share of the schedule, and then replaces the
    # pseudo-boxes by its own. It needs VOTES. Drawn boxes are spread instead.
    wsod.FAST.DRAFT_SHARE = 0.4
    # After a draft: this many pictures for each photo are made by pasting its objects together.
    wsod.FAST.CROWDS = 0.0
    # Dense regression, as in FCOS: each patch predicts its object's box. These boxes join the
    # proposals, and a detection's score rises with how many patches agree with it.
    wsod.FAST.VOTES = True
    # How often a training photo gets a copy of one object pasted beside it.
    wsod.FAST.PASTE = 0.5
    # The share of the tokens' channels that each training photo loses.
    wsod.FAST.DROPOUT = 0.2
    # The heads also see which patches around a box or a patch look like it.
    wsod.FAST.SIMILARITY = True
    # Where the detector's head starts: "pretrained" (the packaged one, if it fits the backbone),
    # "random", or a fast run's models/train.safetensors, whatever its classes.
    wsod.FAST.HEAD_WEIGHTS = "pretrained"

    # Retraining and `wsod2 label` take each tag's best box, and those with this share of its score.
    wsod.LABEL_SCORE_SHARE = 0.7
