"""The fast recipe's stages: heat maps from tags, pseudo-boxes from heat maps, then a detector."""

from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from wsod2_d2.config.loading import changed, stage_config
from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.drawn_boxes import boxed_tags
from wsod2_d2.data.files import write_json
from wsod2_d2.data.records import Record
from wsod2_d2.engine.stages import Job, Stage, from_first_rank, map_photos
from wsod2_d2.fast.pseudo_boxes import HeatMapCutter, PhotoHeat
from wsod2_d2.loading.loaders import samples_in_order
from wsod2_d2.loading.mapper import build_mapper
from wsod2_d2.models import load_model
from wsod2_d2.ops.sampling import at_most
from wsod2_d2.progress import progress
from wsod2_d2.recipes.few_boxes import FewBoxes
from wsod2_d2.recipes.timing import Stopwatch
from wsod2_d2.recipes.training import pseudo_box_training_stage, tag_training_stage
from wsod2_d2.structures import Sample

_PRIOR_PHOTOS = 1000  # past this many, tags say more and the area prior fades
_SURVEYED_PHOTOS = 2500  # are enough to set the thresholds and the splitting


def fast_stages(job: Job, stopwatch: Stopwatch) -> list[Stage]:
    if not any(map(boxed_tags, job.records)):
        return [*_heat_stages(job, stopwatch), pseudo_box_training_stage(job, stopwatch)]
    few_boxes = FewBoxes(job)
    heat = _heat_stages(job, stopwatch) if few_boxes.needs_heat else []
    return [*heat, *few_boxes.stages(stopwatch)]


def _heat_stages(job: Job, stopwatch: Stopwatch) -> list[Stage]:
    heat_cfg = stage_config(job.run.cfg, "HEAT")
    area_weight = heat_cfg.WSOD.FAST.AREA_WEIGHT * min(_PRIOR_PHOTOS / len(job.records), 1)
    heat_cfg = changed(heat_cfg, {"WSOD.FAST.AREA_WEIGHT": area_weight, "TEST.AUG.ENABLED": False})
    passes = len(job.records) + min(len(job.records), _SURVEYED_PHOTOS)
    return [
        tag_training_stage("heat", heat_cfg, job, stopwatch),
        Stage(
            "mine", partial(_mine, job, heat_cfg), partial(stopwatch.detecting, heat_cfg, passes)
        ),
    ]


def _mine(job: Job, heat_cfg: CfgNode, folder: Path) -> None:
    run, workers = job.run, job.run.cfg.DATALOADER.NUM_WORKERS
    model = load_model(heat_cfg, run.weights("heat")).for_inference()
    mapper = build_mapper(heat_cfg, [model], is_train=False)

    def survey() -> HeatMapCutter:
        records = at_most(job.records, _SURVEYED_PHOTOS)
        samples = progress(samples_in_order(records, mapper, workers), "survey", len(records))
        photos = (PhotoHeat.of(model, r["tags"], s) for r, s in zip(records, samples, strict=True))
        channels = model.backbone.output_shape()[model.roi_heads.in_feature].channels
        return HeatMapCutter.fitted(photos, run.cfg.WSOD.FAST, len(run.classes), channels)

    def pseudo_boxes(record: Record, sample: Sample) -> Arrays:
        return cutter(PhotoHeat.of(model, record["tags"], sample))

    cutter = from_first_rank(survey)
    if comm.is_main_process():
        thresholds = zip(run.classes, cutter.thresholds.tolist(), strict=True)
        write_json(folder / "thresholds.json", dict(thresholds))
    map_photos(folder, job.records, mapper, pseudo_boxes, workers=workers)
