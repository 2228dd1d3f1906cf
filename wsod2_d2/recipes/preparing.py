"""The prepare stage: fill the cache, so that training never waits for it."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from wsod2_d2.data.files import write_json
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import Record, TaggedDataset
from wsod2_d2.engine.stages import own_share
from wsod2_d2.errors import UserError
from wsod2_d2.evaluation.localisation import proposal_recall
from wsod2_d2.loading.loaders import samples_in_order
from wsod2_d2.loading.mapper import WeakDatasetMapper
from wsod2_d2.loading.precomputed import Precomputed, for_each_photo
from wsod2_d2.modeling.frozen import FrozenFeatures
from wsod2_d2.ops.sampling import at_most
from wsod2_d2.progress import progress
from wsod2_d2.tables import recall_table

_RECALL_PHOTOS = 1000
logger = logging.getLogger(__name__)


def prepare(
    cfg: CfgNode, records: Sequence[Record], tests: Sequence[TaggedDataset], folder: Path
) -> None:
    precomputed = Precomputed.from_config(cfg)
    proposing = precomputed.proposer or precomputed.file  # feature regions come with the features
    if not proposing and not precomputed.cues:
        return
    trained_on = {record["file_name"] for record in records}
    others = [r for test in tests for r in test.records if r["file_name"] not in trained_on]

    def fill(photo: Photo) -> None:
        precomputed.proposals(photo)
        if str(photo.path) in trained_on:
            precomputed.cue_maps(photo)

    for_each_photo(own_share([*records, *others]), fill, "proposals")
    comm.synchronize()
    if proposing and comm.is_main_process():
        recalls = {test.name: recall(precomputed, test) for test in tests if test.truth}
        write_json(folder / "recall.json", recalls)
        for name, found in recalls.items():
            logger.info("Proposals on %s\n%s", name, recall_table(found))


def recall(precomputed: Precomputed, dataset: TaggedDataset) -> dict[str, dict[int, float]]:
    """On an even sample of the data set's tagged photos."""
    records = [record for record in dataset.records if record["tags"]]
    records = at_most(records, _RECALL_PHOTOS)
    proposals = [precomputed.proposals(Photo(record["file_name"]))["boxes"] for record in records]
    return proposal_recall(proposals, [dataset.truth[record["image_id"]] for record in records])


def cache_frozen_features(
    frozen: FrozenFeatures, mapper: WeakDatasetMapper, records: Sequence[Record], workers: int
) -> None:
    """Run the frozen backbone on each view that the cache lacks."""
    todo = [r for r in own_share(records) if not mapper.is_cached(Photo(r["file_name"]))]
    if todo:
        samples = samples_in_order(todo, mapper.all_views_of, workers)
        for index, sample in enumerate(progress(samples, "backbone", len(todo))):
            views = sample.get("views", [sample])
            for view in views:
                frozen.of(view)
            if index == 0:
                _check_room([view["cache_entry"].path for view in views], len(todo) - 1)
    comm.synchronize()


def _check_room(one_photo: list[Path], photos: int) -> None:
    needed = photos * sum(path.stat().st_size for path in one_photo)
    if needed > (free := shutil.disk_usage(one_photo[0]).free):
        raise UserError(
            f"Caching the features takes about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are "
            "free. Make room (see `wsod2 cache`) or set WSOD2_CACHE, then go on with --resume."
        )
