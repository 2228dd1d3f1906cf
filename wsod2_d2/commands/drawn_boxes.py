"""Reading --boxes."""

import functools
import logging
import os
from collections.abc import Sequence

from detectron2.config import CfgNode

from wsod2_d2.commands.datasets import bad_photos, read_options
from wsod2_d2.data.assembly import one_a_file
from wsod2_d2.data.catalog import list_every_split, source_path
from wsod2_d2.data.drawn_boxes import Drawing, boxed_photos, drawings_of
from wsod2_d2.data.images import Photo
from wsod2_d2.data.matching import PhotoMatcher
from wsod2_d2.data.records import ReadOptions, Record, TaggedDataset
from wsod2_d2.loading.precomputed import Precomputed
from wsod2_d2.tables import table

logger = logging.getLogger(__name__)


def read_drawings(
    cfg: CfgNode, records: Sequence[Record], classes: list[str], datasets: dict[str, TaggedDataset]
) -> dict[str, Drawing]:
    """What WSOD.BOXES says of the training `records`. `datasets` are all of the run's."""
    source, thumbnail = cfg.WSOD.BOXES, Precomputed.from_config(cfg).thumbnail
    options = read_options(cfg) if source in cfg.DATASETS.TRAIN else ReadOptions()
    # A labelling tool may have split the photos anew, so its splits mean nothing here.
    listings = list_every_split(source, options).values()
    photos = one_a_file([photo for listing in listings for photo in listing.photos])
    trained_on = {Photo(record["file_name"]).digest: record["file_name"] for record in records}

    @functools.cache
    def matcher() -> PhotoMatcher:
        """Also among the photos that the run is scored on, and the training data's other splits."""
        paths = {record["file_name"] for own in datasets.values() for record in own.records}
        for name in filter(source_path, cfg.DATASETS.TRAIN):
            whole = list_every_split(str(source_path(name)), read_options(cfg)).values()
            paths |= {photo.path for listing in whole for photo in listing.photos}
        return PhotoMatcher(sorted(paths.difference(bad_photos(cfg, list(paths)))), thumbnail)

    def original(path: str) -> str | None:
        is_same_file = os.path.isfile(path) and trained_on.get(Photo(path).digest)
        return is_same_file or matcher()(path)

    drawings, passed_over = drawings_of(source, photos, classes, original, trained_on.keys())
    if passed_over:
        logger.info("The boxes of %d photos outside the training split are left out.", passed_over)
    return drawings


def boxed_table(records: Sequence[Record], classes: list[str]) -> str:
    counts = boxed_photos(records, len(classes)).tolist()
    return table(("class", "boxed photos"), zip(classes, counts, strict=True))
