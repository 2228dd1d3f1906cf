"""The proposal methods by name, for photos of any size."""

from dataclasses import dataclass

import numpy as np

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.images import Photo, file_digest
from wsod2_d2.errors import UserError
from wsod2_d2.ops.boxes import Size, clip, rescale, whole_frame
from wsod2_d2.proposals.edge_boxes import edge_boxes
from wsod2_d2.proposals.selective_search import selective_search

# Raise a method's version when its boxes change, so that the cache makes them again.
VERSIONS = {"selective-search": 1, "edge-boxes": 1}


def or_whole_frame(found: Arrays, size: Size) -> Arrays:
    """These proposals or, for a photo so flat that it has none, its whole frame."""
    if len(found["boxes"]):
        return found
    return {"boxes": whole_frame(size)[None], "scores": np.ones(1, np.float32)}


@dataclass(frozen=True)
class Proposer:
    """Photo -> {"boxes": [N, 4] in its own pixels, "scores": [N] falling}, with N at least 1."""

    method: str = "selective-search"
    count: int = 2000
    min_side: int = 16
    edge_model: str = ""

    @property
    def settings(self) -> str:
        """All that decides the result, besides the photo."""
        try:
            forest = self.edge_model and file_digest(self.edge_model)
        except OSError as error:
            raise UserError(f"WSOD.PROPOSALS.EDGE_MODEL cannot be read: {error}") from None
        return repr((self.method, VERSIONS[self.method], self.count, self.min_side, forest))

    def __call__(self, photo: Photo) -> Arrays:
        image = photo.working_pixels()
        height, width = image.shape[:2]
        if self.method == "edge-boxes":
            boxes, scores = edge_boxes(image, self.count, self.min_side, self.edge_model)
        else:
            boxes, scores = selective_search(image, self.count, self.min_side)
        boxes = clip(rescale(boxes, (height, width), photo.size), photo.size)
        return or_whole_frame({"boxes": boxes, "scores": scores}, photo.size)
