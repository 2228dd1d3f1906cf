"""How long a run will take, from a few photos timed on this machine."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import Record
from wsod2_d2.engine.solver import with_schedule
from wsod2_d2.engine.stages import Job, Stage, seconds_left
from wsod2_d2.loading.mapper import WeakDatasetMapper, build_mapper
from wsod2_d2.loading.precomputed import Precomputed
from wsod2_d2.mining.pseudo_boxes import MinedBoxes
from wsod2_d2.modeling.meta_arch import WeakRCNN, detect
from wsod2_d2.ops.boxes import View, whole_frame
from wsod2_d2.ops.sampling import evenly_spaced
from wsod2_d2.papers.wsod2 import WSOD2ROIHeads
from wsod2_d2.structures import Sample

_TIMED_PHOTOS = 8
_ENOUGH_SECONDS = 1  # for one measurement, after a first call that warms up
_LOOKED_UP_PHOTOS = 50  # in the cache, to tell how much of it is missing
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_CPU_CONFIGS = {
    "WSDDNROIHeads": "wsddn_voc_cpu",
    "OICRROIHeads": "oicr_voc_cpu",
    "WSOD2ROIHeads": "wsod2_voc_cpu",
    "ZLDNROIHeads": "zldn_voc_cpu",
}


def expected_time(job: Job, stages: Sequence[Stage], stopwatch: "Stopwatch") -> str:
    """Of the stages that are left, and of filling the cache for them."""
    cfg, trained_on = job.run.cfg, {record["file_name"] for record in job.records}
    others = [r for test in job.tests for r in test.records if r["file_name"] not in trained_on]
    seconds = stopwatch.filling_cache(cfg, job.records, is_train=True)
    if others:
        seconds += stopwatch.filling_cache(cfg, others, is_train=False)
    seconds += seconds_left(job.run, stages)
    return describe(seconds, cfg)


def describe(seconds: float, cfg: CfgNode) -> str:
    """The expected time as a sentence, with a way out if that is days on a CPU."""
    if seconds < _MINUTE:
        return "Expected time: under a minute."
    units = ((_DAY, "days"), (_HOUR, "hours"))
    unit, name = next((x for x in units if seconds >= 2 * x[0]), (_MINUTE, "minutes"))
    text = f"Expected time: about {max(round(seconds / unit), 2)} {name}."
    lighter = _CPU_CONFIGS.get(cfg.MODEL.ROI_HEADS.NAME)
    if seconds >= _DAY and cfg.MODEL.DEVICE == "cpu" and lighter and not cfg.INPUT.LONG_SIDE:
        text += f" This config needs a GPU. For a CPU, use the config {lighter}."
    return text


class Stopwatch:
    """Seconds for each kind of work, with the processes sharing it evenly."""

    def __init__(self, records: Sequence[Record], build: Callable[[CfgNode], WeakRCNN]) -> None:
        self._records = evenly_spaced([r for r in records if r["tags"]], _TIMED_PHOTOS)
        self._build = build
        self._models: dict[str, WeakRCNN] = {}
        self._seconds: dict[tuple[str, str], float] = {}

    def model(self, cfg: CfgNode) -> WeakRCNN:
        """Built once for each config. Its weights are never saved."""
        key = str((cfg.MODEL, cfg.WSOD.NETWORK, cfg.WSOD.REGIONS, cfg.WSOD.PROPOSALS))
        if key not in self._models:
            self._models[key] = self._build(cfg)
        return self._models[key]

    def forget_models(self) -> None:
        self._models.clear()

    def filling_cache(self, cfg: CfgNode, records: Sequence[Record], *, is_train: bool) -> float:
        """Proposals and frozen features for those of `records` that lack them."""
        model, looked_up = self.model(cfg), evenly_spaced(list(records), _LOOKED_UP_PHOTOS)
        mapper = build_mapper(cfg, [model], is_train)
        precomputed, photos = mapper.precomputed, [Photo(r["file_name"]) for r in looked_up]
        seconds = 0.0
        if missing := [photo for photo in photos if not precomputed.has_proposals(photo)]:
            make = replace(precomputed, cache=None).proposals
            seconds += len(missing) * _mean_seconds(make, missing) / torch.get_num_threads()
        if model.frozen and (missing := [x for x in photos if not mapper.is_cached(x)]):
            seconds += len(missing) * _encoding_seconds(cfg, model, missing, is_train)
        return seconds * len(records) / len(photos) / comm.get_world_size()

    def encoding(self, cfg: CfgNode, photos: int) -> float:
        """The frozen features of this many new pictures."""
        timed = [Photo(record["file_name"]) for record in self._records]
        return photos * self._once(
            "encoding", cfg, partial(_encoding_seconds, cfg, self.model(cfg), timed, True)
        )

    def training(self, cfg: CfgNode, photos: int, *, on_pseudo_boxes: bool = False) -> float:
        """A stage that trains on this many photos."""
        solver = with_schedule(cfg, photos).SOLVER
        measure = partial(self._training_photo, cfg, on_pseudo_boxes)
        return solver.MAX_ITER * solver.IMS_PER_BATCH * self._once("training", cfg, measure)

    def detecting(self, cfg: CfgNode, photos: int) -> float:
        return photos * self._once("detecting", cfg, partial(self._detecting_photo, cfg))

    def _once(self, kind: str, cfg: CfgNode, measure: Callable[[], float]) -> float:
        key = kind, cfg.dump()
        if key not in self._seconds:
            self._seconds[key] = measure() / comm.get_world_size()
        return self._seconds[key]

    def _training_photo(self, cfg: CfgNode, on_pseudo_boxes: bool) -> float:
        model = self.model(cfg).train()
        if isinstance(model.roi_heads, WSOD2ROIHeads):
            model.roi_heads.alpha = 1.0
        mapper = _at_middle_scale(build_mapper(cfg, [model], is_train=True))
        records = self._records[: cfg.SOLVER.IMS_PER_PASS]
        if on_pseudo_boxes:
            records = [_with_stand_in_box(r, mapper, cfg.WSOD.NETWORK.STRIDE) for r in records]
        _fill_cache(model, mapper, records)

        def step(_: object) -> None:
            with EventStorage():
                sum(model([mapper(record | {"seed": 0}) for record in records]).values()).backward()

        return _mean_seconds(step, range(_TIMED_PHOTOS)) / len(records)

    @torch.no_grad()
    def _detecting_photo(self, cfg: CfgNode) -> float:
        model = self.model(cfg).eval()
        mapper = build_mapper(cfg, [model], is_train=False)
        views = len(mapper.scales) * (2 if mapper.flip else 1)
        mapper, record = _at_middle_scale(mapper), self._records[0]
        _fill_cache(model, mapper, [record])
        return views * _mean_seconds(
            lambda _: detect([model], mapper(record)), range(_TIMED_PHOTOS)
        )


def _encoding_seconds(cfg: CfgNode, model: WeakRCNN, photos: list[Photo], is_train: bool) -> float:
    uncached = WeakDatasetMapper(cfg, is_train, precomputed=Precomputed(None))

    def make_features(photo: Photo) -> None:
        assert model.frozen
        sample = uncached.all_views(photo)
        for view in sample.get("views", [sample]):
            model.frozen.of(view)

    return _mean_seconds(make_features, photos)


def _at_middle_scale(mapper: WeakDatasetMapper) -> WeakDatasetMapper:
    mapper.scales, mapper.flip = [statistics.median_high(mapper.scales)], False
    return mapper


def _fill_cache(model: WeakRCNN, mapper: WeakDatasetMapper, records: list[Record]) -> None:
    """So that a frozen backbone's one pass is not counted at every step."""
    for record in records:
        sample: Sample = mapper.all_views_of(record)
        if model.frozen:
            model.frozen.of(sample)


def _with_stand_in_box(record: Record, mapper: WeakDatasetMapper, stride: int) -> Record:
    view: View = mapper.views(Photo(record["file_name"]).size)[0]
    one, mask = np.ones(1, np.int64), np.ones((1, *(side // stride for side in view.size)), bool)
    box, tag = whole_frame(view.original)[None], np.array(record["tags"][:1])
    return record | {"mined": MinedBoxes(box, tag, one.astype(np.float32), one, mask)}


def _mean_seconds(work: Callable[[Any], object], items: Sequence[Any]) -> float:
    """The first call may compile or allocate, and is not counted."""
    work(items[0])
    times: list[float] = []
    for item in items[:_TIMED_PHOTOS]:
        started = time.perf_counter()
        work(item)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
        if math.fsum(times) > _ENOUGH_SECONDS:
            break
    return statistics.fmean(times)
