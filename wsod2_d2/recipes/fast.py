"""The fast recipe's stages: heat maps from tags, pseudo-boxes from heat maps, then a detector."""

from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from wsod2_d2.data.drawn_boxes import boxed_tags
from wsod2_d2.data.files import write_json
from wsod2_d2.engine.stages import Job, Stage, from_first_rank, map_photos, stored_results
from wsod2_d2.models import load_model
from wsod2_d2.recipes.checking_tags import tag_checking_stages, well_tagged
from wsod2_d2.recipes.few_boxes import FewBoxes
from wsod2_d2.recipes.heat_mining import HeatMiner, heat_config
from wsod2_d2.recipes.self_training import SelfTraining
from wsod2_d2.recipes.timing import Stopwatch
from wsod2_d2.recipes.training import train


def fast_stages(job: Job, stopwatch: Stopwatch) -> list[Stage]:
    checking = tag_checking_stages(job)
    if not any(map(boxed_tags, job.records)):
        return [*checking, *_heat_stages(job, stopwatch), *SelfTraining(job).stages(stopwatch)]
    few_boxes = FewBoxes(job)
    heat = _heat_stages(job, stopwatch) if few_boxes.needs_heat else []
    return [*checking, *heat, *few_boxes.stages(stopwatch)]


def _heat_stages(job: Job, stopwatch: Stopwatch) -> list[Stage]:
    photos = len(job.records)
    cfg = heat_config(job.run.cfg, photos)

    def learn(folder: Path) -> None:
        train(cfg, well_tagged(job, job.records), folder, job.run.weights("heat"))

    def heat_seconds() -> float:
        has_own_backbone = cfg.WSOD.NETWORK != job.run.cfg.WSOD.NETWORK
        filling = has_own_backbone and stopwatch.filling_cache(cfg, job.records, is_train=True)
        return filling + stopwatch.training(cfg, photos)

    # Mining takes about as long as detecting twice.
    return [
        Stage("heat", learn, heat_seconds),
        Stage(
            "mine", partial(_mine, job, cfg), partial(stopwatch.detecting, job.run.cfg, 2 * photos)
        ),
    ]


def _mine(job: Job, cfg: CfgNode, folder: Path) -> None:
    miner = HeatMiner(cfg, load_model(cfg, job.run.weights("heat")))
    map_photos(folder / "locate", job.records, miner.mapper, miner.locate, workers=miner.workers)
    pairs = zip(job.records, stored_results(folder / "locate"), strict=True)
    records = [record | {"located": located} for record, located in pairs]
    rules = from_first_rank(lambda: miner.fit(well_tagged(job, records)))
    if comm.is_main_process():
        rows = zip(
            job.run.classes, rules.cutter.thresholds.tolist(), rules.trusted.tolist(), strict=True
        )
        chosen = {name: {"threshold": level, "whole_objects": whole} for name, level, whole in rows}
        write_json(folder / "classes.json", chosen)
    map_photos(folder, records, miner.mapper, partial(miner.cut, rules), workers=miner.workers)
