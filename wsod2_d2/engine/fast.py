"""The fast recipe's stages: heat maps from tags, seeds from heat maps, a detector from seeds."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
from detectron2.config import CfgNode

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.records import Record
from wsod2_d2.detector import load_model
from wsod2_d2.engine.stages import Job, Stage, map_photos
from wsod2_d2.engine.training import train, train_on_mined
from wsod2_d2.errors import UserError
from wsod2_d2.loading.mapper import build_mapper
from wsod2_d2.mining.token_heat import hot_boxes, snap_to_edges
from wsod2_d2.modeling.meta_arch import WeakRCNN
from wsod2_d2.ops.boxes import rescale
from wsod2_d2.settings import changed, stage_config
from wsod2_d2.structures import Sample


def fast_stages(job: Job) -> list[Stage]:
    run, cfg = job.run, job.run.cfg
    if not cfg.INPUT.LONG_SIDE or cfg.WSOD.CACHE_FROZEN != "maps":
        raise UserError("The fast recipe needs INPUT.LONG_SIDE, and WSOD.CACHE_FROZEN maps.")
    heat_cfg = stage_config(cfg, "HEAT")

    def mine(folder: Path) -> None:
        model = load_model(heat_cfg, run.weights("heat")).for_inference()
        mapper = build_mapper(changed(heat_cfg, {"TEST.AUG.ENABLED": False}), [model], False)
        work = partial(_seeds, model, cfg.WSOD.FAST)
        map_photos(folder, job.records, mapper, work, workers=cfg.DATALOADER.NUM_WORKERS)

    return [
        Stage("heat", partial(train, heat_cfg, job.records, weights=run.weights("heat"))),
        Stage("mine", mine),
        Stage("train", partial(train_on_mined, job)),
    ]


def _seeds(model: WeakRCNN, options: CfgNode, record: Record, sample: Sample) -> Arrays:
    features, _ = model.encode(sample)
    assert features is not None
    with model.autocast():
        heats = model.roi_heads.heat_maps(features, record["tags"]).cpu().numpy()
    guide, grid = sample["frozen"]["guide"], heats.shape[1:]
    boxes, places, masks = [], [], []
    for place, heat in enumerate(snap_to_edges(heats, guide)):
        mask = cv2.resize(heat, grid[::-1], interpolation=cv2.INTER_AREA) > 0.5
        for box in hot_boxes(heat, options.SEED_THRESHOLD, options.SEED_SHARE):
            boxes.append(box)
            places.append(place)
            masks.append(mask)
    return {
        "boxes": rescale(np.reshape(boxes, (-1, 4)), guide.shape[:2], sample["view"].original),
        "tag_places": np.array(places, np.int64),
        "masks": np.array(masks, bool).reshape(-1, *grid),
    }
