"""Augmenting and sampling a photo that exists only as patch tokens. Boxes are in patches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from detectron2.structures import Instances
from torch import Tensor

from wsod2_d2.ops.boxes import Size, areas, clip

_PATCHES = 48  # drawn from a photo's seeds, and as many from anywhere in it
MOSTLY_ON_SEEDS = slice(_PATCHES - 15, _PATCHES + 5)  # of those patches
_JITTERED = 12  # copies of the seeds among a photo's regions


@dataclass(frozen=True)
class TokenScene:
    tokens: Tensor  # [H, W, C]
    proposals: np.ndarray  # [R, 4], best first
    seeds: np.ndarray  # [S, 4]
    classes: np.ndarray  # [S]
    masks: np.ndarray  # [S, H, W]: each seed's patches

    @classmethod
    def of(
        cls, features: Tensor, proposals: Instances, target: Instances, stride: int
    ) -> "TokenScene":
        return cls(
            features.permute(1, 2, 0),
            proposals.proposal_boxes.tensor.numpy() / stride,
            target.gt_boxes.tensor.numpy() / stride,
            target.gt_classes.numpy(),
            target.masks.numpy(),
        )

    @property
    def size(self) -> Size:
        return self.tokens.shape[0], self.tokens.shape[1]

    def augmented(self, rng: np.random.Generator, paste: float) -> "TokenScene":
        return self._with_twin(rng) if len(self.seeds) and rng.random() < paste else self

    def _with_twin(self, rng: np.random.Generator) -> "TokenScene":
        """Paste a copy of one object so that it touches the original.

        Seeds often merge touching objects. Here the head sees some whose separate boxes are known.
        """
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
        pasted = np.zeros(self.size, bool)
        pasted[rows[on_object], columns[on_object]] = True

        both = np.concatenate([np.minimum(seed, visible)[:2], np.maximum(seed, visible)[2:]])
        return replace(
            self,
            tokens=self.tokens.flatten(0, 1).index_select(0, index).view(self.tokens.shape),
            proposals=np.vstack(
                [both + rng.normal(0, 0.5, (4, 4)), self.proposals], dtype=np.float32
            ),
            seeds=np.vstack([self.seeds, visible]),
            classes=np.append(self.classes, self.classes[chosen]),
            masks=np.concatenate([self.masks & ~pasted, pasted[None]]),
        )

    def regions(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Boxes to train on: proposals, the better ranked more often, and jittered seeds."""
        keys = np.log(np.arange(len(self.proposals)) + 40) - rng.gumbel(size=len(self.proposals))
        drawn = self.proposals[np.argsort(keys)]
        if not len(self.seeds):
            return np.resize(drawn, (count + _JITTERED, 4))
        near = self.seeds[rng.integers(len(self.seeds), size=_JITTERED)]
        spread = np.tile(near[:, 2:] - near[:, :2], 2) * rng.uniform(0, 0.3, (_JITTERED, 1))
        return np.vstack([np.resize(drawn, (count, 4)), rng.normal(near, spread)], dtype=np.float32)

    def patches(self, rng: np.random.Generator, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Patches to train on, as indices into a map of this `width`, and the seed of each, or -1.

        The first _PATCHES lie on seeds, and small seeds get more than their area's share.
        """
        count = self.size[0] * self.size[1]
        masks = self.masks.reshape(-1, count)
        drawn, owners = rng.integers(count, size=2 * _PATCHES), np.full(2 * _PATCHES, -1)
        seeds, covered = masks.nonzero()
        if len(seeds):
            under = masks[:, drawn]
            owners = np.where(under.any(axis=0), under.argmax(axis=0), -1)
            odds = (np.bincount(seeds)[seeds] ** -0.75).cumsum()
            picks = np.searchsorted(odds, rng.random(_PATCHES) * odds[-1])
            drawn[:_PATCHES], owners[:_PATCHES] = covered[picks], seeds[picks]
        return drawn // self.size[1] * width + drawn % self.size[1], owners


@dataclass(frozen=True)
class SceneBatch:
    """N scenes and what was drawn from them, on the tokens' device. Zeros pad tokens and seeds."""

    tokens: Tensor  # [N, H, W, C]
    limits: Tensor  # [N, 4]: each scene's width, height, width and height
    seeds: Tensor  # [N, S, 4]
    classes: Tensor  # [N, S]
    regions: Tensor  # [N, R, 4]
    patches: Tensor  # [N, P]
    owners: Tensor  # [N, P]

    @classmethod
    def of(
        cls, scenes: Sequence[TokenScene], rngs: Sequence[np.random.Generator], samples: int
    ) -> "SceneBatch":
        height, width = np.max([scene.size for scene in scenes], axis=0)
        tokens = scenes[0].tokens.new_zeros(len(scenes), height, width, scenes[0].tokens.shape[2])
        seeds = np.zeros((len(scenes), max(1, *(len(s.seeds) for s in scenes)), 4), np.float32)
        classes, drawn = np.zeros(seeds.shape[:2], np.int64), []
        for i, (scene, rng) in enumerate(zip(scenes, rngs, strict=True)):
            tokens[i, : scene.size[0], : scene.size[1]] = scene.tokens
            seeds[i, : len(scene.seeds)], classes[i, : len(scene.seeds)] = (
                scene.seeds,
                scene.classes,
            )
            drawn.append((scene.regions(rng, samples), *scene.patches(rng, width)))
        limits = np.array([scene.size[::-1] * 2 for scene in scenes], np.float32)
        arrays = limits, seeds, classes, *map(np.stack, zip(*drawn, strict=True))
        return cls(
            tokens, *(torch.from_numpy(a).to(tokens.device, non_blocking=True) for a in arrays)
        )

    def seeds_at(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The boxes and classes of each scene's [N, K] seeds."""
        scenes = torch.arange(len(indices), device=indices.device)[:, None]
        return self.seeds[scenes, indices], self.classes[scenes, indices]
