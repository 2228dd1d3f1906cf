"""Copy-paste augmentation and sampling, on a photo that exists only as tokens.

Boxes are measured in patches. Shapes: B pseudo-boxes, P sampled patches.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from detectron2.structures import Instances
from torch import Tensor

from wsod2_d2.fast.spreading import ellipse_masks
from wsod2_d2.modeling.grid_head import PADDING_PROBE
from wsod2_d2.ops.boxes import Size, areas, clip

# A pasted copy touches or overlaps its original, as objects in a row do.
_COPY_SCALES = (0.7, 1.1)
_COPY_DISTANCES = (0.6, 1)  # between the centres; at 1 the two boxes just touch
_COPY_RISE = 0.15  # the spread of its shift up or down, in shares of its height
_COPY_SMALLEST_AREA, _COPY_VISIBLE_SHARE = 4, 0.6  # a smaller or more cropped copy is not pasted
_PAIR_BOXES, _PAIR_JITTER = 4, 0.5  # proposals around both objects: the mistake to unlearn

_RANK_OFFSET = 40  # the proposal of rank r is drawn with odds 1 / (r + 40)
# Half the sampled boxes lie anywhere. Their sides, in patches, are log-uniform over this range.
_RANDOM_SIDES, _RANDOM_LOG_STRETCH = (2, 40), 0.35
_JITTERED_BOXES, _MOST_JITTER = 12, 0.3  # noisy copies of the pseudo-boxes, as sure positives

_PATCHES = 48  # drawn from a photo's objects, and as many again from anywhere in it
_SIZE_EVENING = 0.75  # at 1, a small object would get as many patches as a large one
# The patches whose predicted boxes the box head trains on: 15 on objects, and 5 from anywhere.
PATCHES_FOR_BOXES = slice(_PATCHES - 15, _PATCHES + 5)


@dataclass(frozen=True)
class TokenPhoto:
    tokens: Tensor  # [H, W, D]
    proposals: np.ndarray  # [R, 4], best first
    boxes: np.ndarray  # [B, 4] pseudo-boxes
    classes: np.ndarray  # [B]
    masks: np.ndarray  # [B, H, W]: each object's patches
    unboxed: tuple[int, ...] = ()  # classes that may also lie where no box is

    @classmethod
    def of(
        cls, features: Tensor, proposals: Instances, target: Instances, stride: int
    ) -> "TokenPhoto":
        """An object without a mask gets an ellipse. A box of weight 0 marks an unboxed class."""
        tokens, classes = features.permute(1, 2, 0), target.gt_classes.cpu().numpy()
        real = target.weights.cpu().numpy() > 0 if target.has("weights") else classes >= 0
        boxes = target.gt_boxes.tensor.cpu().numpy()[real] / stride
        masks = np.zeros((len(boxes), *tokens.shape[:2]), bool)
        if target.has("masks"):
            masks = target.masks.cpu().numpy()[real]
        bare = ~masks.any(axis=(1, 2))
        masks[bare] = ellipse_masks(boxes[bare], masks.shape[1:])
        own = proposals.proposal_boxes.tensor.cpu().numpy() / stride
        return cls(tokens, own, boxes, classes[real], masks, tuple(classes[~real]))

    @property
    def size(self) -> Size:
        return self.tokens.shape[0], self.tokens.shape[1]

    def augmented(self, rng: np.random.Generator, paste: float) -> "TokenPhoto":
        """With the probability `paste`, a copy of one object is pasted beside it.

        Pseudo-boxes often merge touching objects. Here the head sees two whose boxes are known.
        """
        if not len(self.boxes) or rng.random() >= paste:
            return self
        chosen = int(rng.integers(len(self.boxes)))
        box, scale = self.boxes[chosen], rng.uniform(*_COPY_SCALES)
        sides, middle = box[2:] - box[:2], (box[:2] + box[2:]) / 2
        sideways = rng.choice([-1, 1]) * rng.uniform(*_COPY_DISTANCES) * (1 + scale) / 2
        centre = middle + sides * (sideways, rng.normal(0, _COPY_RISE * scale))
        copy = np.concatenate([centre - sides * scale / 2, centre + sides * scale / 2])
        visible = clip(copy, self.size).astype(np.float32)
        if areas(copy) < _COPY_SMALLEST_AREA or areas(visible) < _COPY_VISIBLE_SHARE * areas(copy):
            return self

        # The point of the original that each column and row shows. Half the copies are mirrored.
        x = middle[0] + (np.arange(self.size[1]) + 0.5 - centre[0]) / scale * rng.choice([-1, 1])
        y = middle[1] + (np.arange(self.size[0]) + 0.5 - centre[1]) / scale
        tokens, pasted = self._pasted(chosen, x, y)
        pair = np.concatenate([np.minimum(box, visible)[:2], np.maximum(box, visible)[2:]])
        around_pair = pair + rng.normal(0, _PAIR_JITTER, (_PAIR_BOXES, 4))
        return replace(
            self,
            tokens=tokens,
            proposals=np.vstack([around_pair, self.proposals], dtype=np.float32),
            boxes=np.vstack([self.boxes, visible]),
            classes=np.append(self.classes, self.classes[chosen]),
            masks=np.concatenate([self.masks & ~pasted, pasted[None]]),
        )

    def _pasted(self, chosen: int, x: np.ndarray, y: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """The tokens with one object's copied to where (x, y) falls on it, and the copy's mask."""
        (height, width), (x1, y1, x2, y2) = self.size, self.boxes[chosen]
        rows, columns = np.nonzero(np.outer((y1 < y) & (y < y2), (x1 < x) & (x < x2)))
        source = (
            y.astype(int)[rows].clip(max=height - 1),
            x.astype(int)[columns].clip(max=width - 1),
        )
        on_object = self.masks[chosen][source]
        target = rows[on_object], columns[on_object]
        shown = np.arange(height * width).reshape(self.size)
        shown[target] = shown[source][on_object]
        mask = np.zeros(self.size, bool)
        mask[target] = True
        index = torch.from_numpy(shown.ravel()).to(self.tokens.device, non_blocking=True)
        return self.tokens.flatten(0, 1).index_select(0, index).view(self.tokens.shape), mask

    def sample_boxes(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """`count` random boxes and proposals, the better ranked more often; then jittered ones."""
        # Sorting by Gumbel noise draws without replacement.
        log_odds = -np.log(np.arange(len(self.proposals)) + _RANK_OFFSET)
        drawn = self.proposals[np.argsort(-log_odds - rng.gumbel(size=len(self.proposals)))]
        drawn = np.vstack([self._random_boxes(rng, count // 2), drawn], dtype=np.float32)
        if not len(self.boxes):
            return np.resize(drawn, (count + _JITTERED_BOXES, 4))
        near = self.boxes[rng.integers(len(self.boxes), size=_JITTERED_BOXES)]
        jitter = rng.uniform(0, _MOST_JITTER, (_JITTERED_BOXES, 1))
        jittered = rng.normal(near, np.tile(near[:, 2:] - near[:, :2], 2) * jitter)
        return np.vstack([np.resize(drawn, (count, 4)), jittered], dtype=np.float32)

    def _random_boxes(self, rng: np.random.Generator, count: int) -> np.ndarray:
        low, high = np.log(_RANDOM_SIDES)
        log_sides = rng.uniform(low, high, (count, 1))
        sides = np.exp(rng.normal(log_sides, _RANDOM_LOG_STRETCH, (count, 2)))
        centres = rng.random((count, 2)) * self.size[::-1]
        return np.hstack([centres - sides / 2, centres + sides / 2])

    def sample_patches(self, rng: np.random.Generator, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Indices into a flattened map of this `width`, and each one's object, or -1 for none."""
        count = self.size[0] * self.size[1]
        masks = self.masks.reshape(-1, count)
        drawn, owners = rng.integers(count, size=2 * _PATCHES), np.full(2 * _PATCHES, -1)
        objects, covered = masks.nonzero()
        if len(objects):
            under = masks[:, drawn]
            owners = np.where(under.any(axis=0), under.argmax(axis=0), -1)
            summed_odds = (np.bincount(objects)[objects] ** -_SIZE_EVENING).cumsum()
            picks = np.searchsorted(summed_odds, rng.random(_PATCHES) * summed_odds[-1])
            drawn[:_PATCHES], owners[:_PATCHES] = covered[picks], objects[picks]
        rows, columns = np.divmod(drawn, self.size[1])
        return rows * width + columns, owners


@dataclass(frozen=True)
class TokenBatch:
    """N photos and what was sampled from them, on the tokens' device, padded with zeros."""

    tokens: Tensor  # [N, H, W, D]
    limits: Tensor  # [N, 4]: each photo's width, height, width and height
    pseudo_boxes: Tensor  # [N, B, 4]
    classes: Tensor  # [N, B]
    boxes: Tensor  # [N, R, 4] to train on
    patches: Tensor  # [N, P] to train on
    owners: Tensor  # [N, P]: the pseudo-box that each of those lies on, or -1
    unboxed: Tensor  # [N, C]

    @classmethod
    def of(
        cls,
        photos: Sequence[TokenPhoto],
        rngs: Sequence[np.random.Generator],
        num_classes: int,
        proposals: int,
        dropout: float,
    ) -> "TokenBatch":
        """Each photo loses the share `dropout` of its channels."""
        height, width = np.max([photo.size for photo in photos], axis=0)
        most_boxes = max(1, *(len(photo.boxes) for photo in photos))
        tokens = photos[0].tokens.new_zeros(len(photos), height, width, photos[0].tokens.shape[2])
        boxes = np.zeros((len(photos), most_boxes, 4), np.float32)
        classes, sampled = np.zeros((len(photos), most_boxes), np.int64), []
        unboxed = np.zeros((len(photos), num_classes), bool)
        for i, (photo, rng) in enumerate(zip(photos, rngs, strict=True)):
            unboxed[i, list(photo.unboxed)] = True
            tokens[i, : photo.size[0], : photo.size[1]] = photo.tokens
            boxes[i, : len(photo.boxes)] = photo.boxes
            classes[i, : len(photo.boxes)] = photo.classes
            sampled.append((photo.sample_boxes(rng, proposals), *photo.sample_patches(rng, width)))
        gains = np.stack([_channel_gains(rng, tokens.shape[3], dropout) for rng in rngs])
        tokens *= torch.from_numpy(gains).to(tokens, non_blocking=True)[:, None, None]
        limits = np.array([photo.size[::-1] * 2 for photo in photos], np.float32)
        arrays = limits, boxes, classes, *map(np.stack, zip(*sampled, strict=True)), unboxed
        return cls(
            tokens, *(torch.from_numpy(a).to(tokens.device, non_blocking=True) for a in arrays)
        )

    def targets_at(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The pseudo-boxes and classes that [N, K] indices name in each photo."""
        photos = torch.arange(len(indices), device=indices.device)[:, None]
        return self.pseudo_boxes[photos, indices], self.classes[photos, indices]


def _channel_gains(rng: np.random.Generator, channels: int, dropout: float) -> np.ndarray:
    gains = (rng.random(channels) >= dropout) / (1 - dropout)
    gains[:PADDING_PROBE] = 1
    return gains
