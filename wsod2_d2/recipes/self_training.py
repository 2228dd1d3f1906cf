"""The fast recipe's stages after mining: a draft, its own boxes, crowds, and the detector."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import Record
from wsod2_d2.drawing.boxes import save_jpeg
from wsod2_d2.engine.solver import with_share_of_schedule
from wsod2_d2.engine.stages import Job, Stage, map_photos, stored_results
from wsod2_d2.fast.crowds import Crowd, sources_by_class
from wsod2_d2.fast.detector_head import LightROIHeads
from wsod2_d2.fast.spreading import confident_boxes
from wsod2_d2.fast.whole_objects import masks_of
from wsod2_d2.loading.mapper import WeakDatasetMapper, build_mapper
from wsod2_d2.mining.pseudo_boxes import with_mined
from wsod2_d2.models import load_model
from wsod2_d2.ops.boxes import rescale
from wsod2_d2.recipes.checking_tags import well_tagged
from wsod2_d2.recipes.timing import Stopwatch
from wsod2_d2.recipes.training import train
from wsod2_d2.structures import Sample, Scored

_CROWD_REPEATS = 2  # a crowd is drawn this many times as often as a photo


class SelfTraining:
    def __init__(self, job: Job) -> None:
        self.job, self.run, self.cfg = job, job.run, job.run.cfg
        options = self.cfg.WSOD.FAST
        self._share = options.DRAFT_SHARE if options.VOTES else 0  # its masks are the dense head's
        self._crowds = round(options.CROWDS * len(job.records))

    def stages(self, stopwatch: Stopwatch) -> list[Stage]:
        """Those after the mine stage."""
        cfg, photos = self.cfg, len(self.job.records)
        training = partial(stopwatch.training, on_pseudo_boxes=True)
        if not self._share:
            return [Stage("train", partial(self._learn_mined, 1), partial(training, cfg, photos))]
        first, last = (with_share_of_schedule(cfg, x) for x in (self._share, 1 - self._share))
        stages = [
            Stage(
                "draft", partial(self._learn_mined, self._share), partial(training, first, photos)
            ),
            Stage("relabel", self._relabel, partial(stopwatch.detecting, cfg, photos)),
        ]
        if self._crowds:
            stages.append(
                Stage("crowds", self._make_crowds, partial(stopwatch.encoding, cfg, self._crowds))
            )
        drawn = photos + _CROWD_REPEATS * self._crowds
        return [*stages, Stage("train", self._learn_own, partial(training, last, drawn))]

    def _labelled_by(self, stage: str) -> list[Record]:
        pairs = zip(self.job.records, stored_results(self.run.stage(stage)), strict=True)
        records = (with_mined(r, found) | {"scores": found.get("scores")} for r, found in pairs)
        return well_tagged(self.job, records)

    def _learn_mined(self, share: float, folder: Path) -> None:
        cfg = with_share_of_schedule(self.cfg, share)
        train(cfg, self._labelled_by("mine"), folder, self.run.weights(folder.name))

    def _relabel(self, folder: Path) -> None:
        model = load_model(self.cfg, self.run.weights("draft")).for_inference()
        heads, mapper = model.roi_heads, build_mapper(self.cfg, [model], is_train=True)
        assert isinstance(heads, LightROIHeads)

        def work(record: Record, sample: Sample) -> Arrays:
            features, proposals = model.encode(sample)
            with model.encoder.autocast():
                predicted = heads.in_patches(features, proposals.proposal_boxes.tensor)
            scored = Scored(predicted.scores, predicted.boxes[:, None])
            found = confident_boxes(scored, record["tags"])
            return found | {
                "boxes": rescale(found["boxes"], predicted.grid, sample["view"].original),
                "masks": masks_of(found["boxes"], predicted),
            }

        workers = self.cfg.DATALOADER.NUM_WORKERS
        map_photos(folder, self.job.records, mapper.all_views_of, work, workers=workers)

    def _make_crowds(self, folder: Path) -> None:
        by_class = sources_by_class(self._labelled_by("relabel"))
        views = WeakDatasetMapper(self.cfg, True).views

        def work(record: Record, _: Sample) -> Arrays:
            number = record["number"]
            rng = np.random.default_rng([self.cfg.SEED, number])
            sources = by_class[number % len(by_class)]
            host = sources[rng.integers(len(sources))]
            crowd = Crowd(host, views(Photo(host.record["file_name"]).size)[0].size, rng)
            crowd.fill(sources)
            save_jpeg(Image.fromarray(crowd.pixels), folder / f"{number}.jpg")
            labels = crowd.labels(host.record["mined"].masks.shape[1:])
            labels["tags"], labels["tag_places"] = np.unique(
                labels.pop("classes"), return_inverse=True
            )
            return labels

        numbers = [{"number": number} for number in range(self._crowds if by_class else 0)]
        map_photos(folder, numbers, lambda _: Sample(), work, workers=0)

    def _learn_own(self, folder: Path) -> None:
        made = self.run.stage("crowds")
        crowds = [
            with_mined(
                {"file_name": str(made / f"{number}.jpg"), "tags": found["tags"].tolist()}, found
            )
            for number, found in enumerate(stored_results(made))
        ]
        records = self._labelled_by("relabel") + crowds * _CROWD_REPEATS
        cfg, start = with_share_of_schedule(self.cfg, 1 - self._share), self.run.weights("draft")
        train(cfg, records, folder, self.run.weights("train"), start)
