"""The fast recipe's stages: heat maps from tags, pseudo-boxes from heat maps, then a detector."""

from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from wsod2_d2.data.drawn_boxes import boxed_tags
from wsod2_d2.data.files import write_json
from wsod2_d2.engine.solver import with_share_of_schedule
from wsod2_d2.engine.stages import Job, Stage, from_first_rank, map_photos, stored_results
from wsod2_d2.mining.pseudo_boxes import with_mined
from wsod2_d2.models import load_model
from wsod2_d2.recipes.checking_tags import tag_checking_stages, well_tagged
from wsod2_d2.recipes.few_boxes import FewBoxes
from wsod2_d2.recipes.heat_mining import HeatMiner, heat_config
from wsod2_d2.recipes.mining import spread
from wsod2_d2.recipes.timing import Stopwatch
from wsod2_d2.recipes.training import train


def fast_stages(job: Job, stopwatch: Stopwatch) -> list[Stage]:
    checking = tag_checking_stages(job)
    if not any(map(boxed_tags, job.records)):
        return [*checking, *_heat_stages(job, stopwatch), *_detector_stages(job, stopwatch)]
    few_boxes = FewBoxes(job)
    heat = _heat_stages(job, stopwatch) if few_boxes.needs_heat else []
    return [*checking, *heat, *few_boxes.stages(stopwatch)]


def _heat_stages(job: Job, stopwatch: Stopwatch) -> list[Stage]:
    photos = len(job.records)
    cfg = heat_config(job.run.cfg, photos)

    def learn(folder: Path) -> None:
        train(cfg, well_tagged(job, job.records), folder, job.run.weights("heat"))

    # Mining takes about as long as detecting twice.
    return [
        Stage("heat", learn, partial(stopwatch.training, cfg, photos)),
        Stage(
            "mine", partial(_mine, job, cfg), partial(stopwatch.detecting, job.run.cfg, 2 * photos)
        ),
    ]


def _mine(job: Job, cfg: CfgNode, folder: Path) -> None:
    miner = HeatMiner(cfg, load_model(cfg, job.run.weights("heat")))
    map_photos(folder / "locate", job.records, miner.mapper, miner.locate, workers=miner.workers)
    pairs = zip(job.records, stored_results(folder / "locate"), strict=True)
    records = [record | {"located": located} for record, located in pairs]
    cutter = from_first_rank(lambda: miner.fit(well_tagged(job, records)))
    if comm.is_main_process():
        rows = zip(
            job.run.classes, cutter.thresholds.tolist(), cutter.trusted.tolist(), strict=True
        )
        chosen = {name: {"threshold": level, "whole_objects": whole} for name, level, whole in rows}
        write_json(folder / "classes.json", chosen)
    map_photos(folder, records, miner.mapper, partial(miner.cut, cutter), workers=miner.workers)


def _detector_stages(job: Job, stopwatch: Stopwatch) -> list[Stage]:
    """A draft learns the mined boxes. It then goes on with its own, which are better."""
    run, photos = job.run, len(job.records)
    share = run.cfg.WSOD.FAST.DRAFT_SHARE

    def training(name: str, share: float, boxes_from: str, start: Path | None = None) -> Stage:
        cfg = with_share_of_schedule(run.cfg, share)

        def work(folder: Path) -> None:
            records = map(with_mined, job.records, stored_results(run.stage(boxes_from)))
            train(cfg, well_tagged(job, records), folder, run.weights(name), start)

        return Stage(name, work, partial(stopwatch.training, cfg, photos, on_pseudo_boxes=True))

    if not share:
        return [training("train", 1, "mine")]
    draft = run.weights("draft")
    relabel = partial(spread, run.cfg, draft, run.classes, job.records)
    return [
        training("draft", share, "mine"),
        Stage("relabel", relabel, partial(stopwatch.detecting, run.cfg, photos)),
        training("train", 1 - share, "relabel", draft),
    ]
