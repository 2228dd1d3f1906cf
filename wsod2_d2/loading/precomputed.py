"""A photo's proposals and cue maps, made on demand and kept in the cache."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import scipy.special
import torch
from detectron2.config import CfgNode

from wsod2_d2.data.cache import Arrays, Cache, Entry, cache_root
from wsod2_d2.data.images import Photo
from wsod2_d2.data.matching import THUMBNAIL
from wsod2_d2.data.records import Record
from wsod2_d2.errors import UserError
from wsod2_d2.objectness.evidence import CUES
from wsod2_d2.ops.boxes import View
from wsod2_d2.progress import progress
from wsod2_d2.proposals.files import ProposalFile
from wsod2_d2.proposals.from_tokens import TOKEN_METHODS
from wsod2_d2.proposals.methods import Proposer, or_whole_frame

T = TypeVar("T")


@dataclass(frozen=True)
class Precomputed:
    proposer: Proposer | None  # None leaves it to the model, which has the features
    cues: Sequence[str] = ()
    cache: Cache | None = None  # None keeps nothing
    file: ProposalFile | None = None  # takes the proposer's place

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Precomputed":
        options = cfg.WSOD.PROPOSALS
        proposer = Proposer(options.METHOD, options.COUNT, options.MIN_SIDE, options.EDGE_MODEL)
        file = ProposalFile(options.FILE) if options.FILE else None
        own = None if options.METHOD in TOKEN_METHODS else proposer
        return cls(own, tuple(cfg.WSOD.CUES), Cache(cache_root(cfg.WSOD.CACHE_DIR)), file)

    def check(self, photo: Photo) -> None:
        """Raise UserError unless the photo decodes. The cache remembers those that do."""
        self._get("sound", "", photo, lambda p: {"pixel": p.pixels((1, 1))})

    def thumbnail(self, photo: Photo) -> np.ndarray:
        found = self._get(
            "thumbnails", str(THUMBNAIL), photo, lambda p: {"rgb": p.pixels(THUMBNAIL)}
        )
        return found["rgb"]

    def proposals(self, photo: Photo) -> Arrays:
        if self.file is None:
            if self.proposer is None:
                return {}
            return self._get("proposals", self.proposer.settings, photo, self.proposer)
        if (found := self.file.get(photo.digest)) is None:
            raise UserError(
                f"{self.file.path} has no proposals for {photo.path}. Add them with `wsod2 "
                "proposals`, or set WSOD.PROPOSALS.FILE to '' to use the method's."
            )
        found = or_whole_frame(found, photo.size)
        if (found["scores"] < 0).any():  # logits; the heads' prior needs scores above 0
            found["scores"] = scipy.special.expit(found["scores"])
        count = self.proposer.count if self.proposer else None
        return {name: array[:count] for name, array in found.items()}

    def has_proposals(self, photo: Photo) -> bool:
        """Whether `proposals` has nothing left to make for this photo."""
        if self.file or not self.proposer or not self.cache:
            return True
        return self.cache.entry("proposals", self.proposer.settings, photo.cache_key).path.exists()

    def cue_maps(self, photo: Photo) -> dict[str, Arrays]:
        return {
            name: self._get(name, str(CUES[name].version), photo, functools.partial(_maps, name))
            for name in self.cues
        }

    def frozen_entry(self, photo: Photo, view: View, network: str) -> Entry | None:
        if self.cache is None:
            return None
        height, width = view.size
        name = f"{photo.cache_key}-{height}x{width}{'-flipped' if view.flipped else ''}"
        return self.cache.entry("features", network, name, compressible=False)

    def _get(
        self, kind: str, settings: str, photo: Photo, make: Callable[[Photo], Arrays]
    ) -> Arrays:
        if self.cache is None:
            return make(photo)
        return self.cache.entry(kind, settings, photo.cache_key).get(lambda: make(photo))


def _maps(cue: str, photo: Photo) -> Arrays:
    return CUES[cue].make_maps(photo.working_pixels())


def for_each_photo(records: Sequence[Record], work: Callable[[Photo], T], title: str) -> list[T]:
    """`work` on every core."""
    pool = ThreadPoolExecutor(torch.get_num_threads())
    try:
        results = pool.map(lambda record: work(Photo(record["file_name"])), records)
        return list(progress(results, title, len(records), delay=1))
    finally:
        pool.shutdown(cancel_futures=True)
