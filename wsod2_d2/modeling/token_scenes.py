"""Augmenting and sampling a photo that exists only as patch tokens. Boxes are in patches."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from detectron2.structures import Instances
from torch import Tensor

from wsod2_d2.ops.boxes import Size, View, areas, clip, nearest

_JITTERED = 16  # copies of the seeds among a photo's regions
_SMALLEST_SIDE = 0.3


@dataclass(frozen=True)
class TokenScene:
    tokens: Tensor  # [H, W, C]
    proposals: np.ndarray  # [R, 4], best first
    seeds: np.ndarray  # [S, 4]
    classes: np.ndarray  # [S]
    masks: np.ndarray | None  # [S, H, W]: the patches of each seed's class

    @classmethod
    def of(
        cls, features: Tensor, proposals: Instances, target: Instances, stride: int
    ) -> "TokenScene":
        return cls(
            features.permute(1, 2, 0),
            proposals.proposal_boxes.tensor.numpy() / stride,
            target.gt_boxes.tensor.numpy() / stride,
            target.gt_classes.numpy(),
            target.masks.numpy() if target.has("masks") else None,
        )

    @property
    def size(self) -> Size:
        return self.tokens.shape[0], self.tokens.shape[1]

    def augmented(self, rng: np.random.Generator, paste: float) -> "TokenScene":
        scene = self._with_twin(rng) if len(self.seeds) and rng.random() < paste else self
        if rng.random() < 0.5:
            return scene
        mirror = View(self.size, self.size, flipped=True).apply
        flipped = scene.tokens.flip(1), mirror(scene.proposals), mirror(scene.seeds)
        return TokenScene(*flipped, scene.classes, None)

    def _with_twin(self, rng: np.random.Generator) -> "TokenScene":
        """Paste a copy of one object so that it touches the original.

        Heat maps merge touching objects. Here the head sees some whose separate boxes are known.
        """
        if self.masks is None:
            return self
        chosen = rng.integers(len(self.seeds))
        seed, scale = self.seeds[chosen], rng.uniform(0.7, 1.1)
        sides = seed[2:] - seed[:2]
        shift = (
            rng.choice([-1, 1]) * rng.uniform(0.6, 1) * (1 + scale) / 2,
            rng.normal(0, 0.15 * scale),
        )
        middle = (seed[:2] + seed[2:]) / 2
        centre = middle + sides * shift
        twin = np.concatenate([centre - sides * scale / 2, centre + sides * scale / 2])
        visible = clip(twin, self.size).astype(np.float32)
        if areas(twin) < 4 or areas(visible) < 0.6 * areas(twin):
            return self

        # The patch of the original that each patch of the twin shows
        x = middle[0] + (np.arange(self.size[1]) + 0.5 - centre[0]) / scale * rng.choice([-1, 1])
        y = middle[1] + (np.arange(self.size[0]) + 0.5 - centre[1]) / scale
        rows, columns = np.nonzero(
            np.outer((seed[1] < y) & (y < seed[3]), (seed[0] < x) & (x < seed[2]))
        )
        source = (
            y.astype(int)[rows].clip(max=self.size[0] - 1),
            x.astype(int)[columns].clip(max=self.size[1] - 1),
        )
        on_object = self.masks[chosen][source]
        sources = np.arange(self.size[0] * self.size[1]).reshape(self.size)
        sources[rows[on_object], columns[on_object]] = sources[source][on_object]
        index = torch.from_numpy(sources.ravel()).to(self.tokens.device, non_blocking=True)

        both = np.concatenate([np.minimum(seed, visible)[:2], np.maximum(seed, visible)[2:]])
        return replace(
            self,
            tokens=self.tokens.flatten(0, 1).index_select(0, index).view(self.tokens.shape),
            proposals=np.vstack(
                [both + rng.normal(0, 0.5, (6, 4)), self.proposals], dtype=np.float32
            ),
            seeds=np.vstack([self.seeds, visible]),
            classes=np.append(self.classes, self.classes[chosen]),
        )

    def regions(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
        """Boxes to train on; and for each, its nearest seed's box and class, and their IoU."""
        # Drawn without replacement, the better ranked more often.
        keys = np.log(np.arange(len(self.proposals)) + 40) - rng.gumbel(size=len(self.proposals))
        drawn = self.proposals[np.argsort(keys)]
        if not len(self.seeds):
            boxes = self._valid(np.resize(drawn, (count + _JITTERED, 4)))
            return boxes, boxes, np.zeros(len(boxes), np.int64), np.zeros(len(boxes), np.float32)
        seeds = self._valid(self.seeds)
        near = seeds[rng.integers(len(seeds), size=_JITTERED)]
        spread = np.tile(near[:, 2:] - near[:, :2], 2) * rng.uniform(0, 0.3, (_JITTERED, 1))
        boxes = self._valid(np.vstack([np.resize(drawn, (count, 4)), rng.normal(near, spread)]))
        closest, overlaps = nearest(boxes, seeds)
        return boxes, seeds[closest], self.classes[closest], overlaps.astype(np.float32)

    def _valid(self, boxes: np.ndarray) -> np.ndarray:
        boxes = clip(boxes, self.size).astype(np.float32)
        boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + _SMALLEST_SIDE)
        return boxes
